// Preloaded into the Gmail server, which has no setting for the address of Gmail's API.
const { realpathSync } = require("node:fs");
const { createRequire } = require("node:module");

const { google } = createRequire(realpathSync(process.argv[1]))("googleapis");
const gmail = google.gmail.bind(google);

google.gmail = (options) => gmail({ ...options, rootUrl: `${process.env.SITE}/` });
