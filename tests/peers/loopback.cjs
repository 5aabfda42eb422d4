// Preloaded into the conformance suite, whose mock servers would listen on every interface.
const { Server } = require("node:net");

Server.prototype.listen = function (port, ...rest) {
  const callbacks = rest.filter((argument) => typeof argument === "function");
  // With a host name, binding waits for a look-up, and the suite reads the port at once.
  this._listen2("127.0.0.1", Number(port?.port ?? port) || 0, 4, 511);
  for (const callback of callbacks) this.once("listening", callback);
  return this;
};
