// Keeps the session's proof in this origin's storage, and adds it to requests for the gateway's
// pages. Other ports of this host are sent the session's cookie, but cannot read that storage.
"use strict";

function withProof(address) {
  const url = new URL(withoutProof(address));
  const proof = `proof=${localStorage.tidegateProof ?? "none"}`;
  url.search = url.search ? `${proof}&${url.search.slice(1)}` : proof;
  return url.href;
}

function withoutProof(address) {
  const url = new URL(address, location.href);
  url.search = url.search.replace(/^\?proof=[\w-]*&?/, "");
  return url.href;
}

{
  const { proof, resumes } = document.currentScript.dataset;
  if (proof) {
    localStorage.tidegateProof = proof;
    // Storage may be evicted while the page is open.
    addEventListener("pagehide", () => (localStorage.tidegateProof ??= proof));
  }
  if (resumes) {
    location.replace(withProof(location.href));
  } else if (location.search.startsWith("?proof=")) {
    history.replaceState(null, "", withoutProof(location.href)); // So that it is safe to share.
  }

  // A link works without this, but takes a second request.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (proof && isPlain && link?.origin === location.origin && !link.hash && !link.relList.length) {
      event.preventDefault();
      location.assign(withProof(link.href));
    }
  });
}
