// Every page works without this script. It adds the theme switch, local times and live updates.
// It is served after session.js.

const SECONDS_BETWEEN_UPDATES = 2;
const MAX_ROWS = 300;
const CLICK_DELAY_MS = 500; // As `.guarded button` in the stylesheet.

const hasProof = Boolean(document.currentScript.dataset.proof);
const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme; // Before the first paint.

function setUpThemeSwitch(button) {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const current = () => root.dataset.theme ?? (dark.matches ? "dark" : "light");
  const other = () => (current() === "dark" ? "light" : "dark");
  const label = () => (button.textContent = other() === "dark" ? "Dark theme" : "Light theme");
  button.addEventListener("click", () => {
    localStorage.theme = root.dataset.theme = other();
    label();
  });
  dark.addEventListener("change", label);
  label();
  button.hidden = false;
}

function localiseTimes(within) {
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
  for (const time of within.querySelectorAll("time")) {
    const when = new Date(time.dateTime);
    const isToday = when.toDateString() === new Date().toDateString();
    const day = isToday ? {} : { month: "short", day: "numeric" };
    time.title = time.dateTime;
    time.textContent = when.toLocaleString([], { ...day, ...clock });
  }
}

function localiseTimeField(field) {
  const inUtc = new Date(`${field.value}Z`);
  if (field.value) field.valueAsNumber = inUtc - inUtc.getTimezoneOffset() * 60_000;
  field.form.addEventListener("formdata", ({ formData }) => {
    if (field.value) formData.set(field.name, new Date(field.value).toISOString());
  });
  document.getElementById("zone").hidden = true;
}

function guardForms() {
  addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) {
      event.preventDefault();
    } else {
      form.ariaBusy = "true";
    }
  });
  addEventListener("pageshow", () => {
    for (const form of document.forms) form.ariaBusy = null;
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.target.closest("form[data-sends]")?.requestSubmit();
    }
  });
}

// A region is not updated while a person has selected text in it, or is about to click in it.
function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return isSelected || region.contains(document.activeElement) || region.querySelector("a:hover, button:hover, pre:hover");
}

function replaceRegions(page) {
  const pointed = document.querySelector(".list:hover");
  for (const region of document.querySelectorAll("[data-live], [data-follows]")) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.isEqualNode(region)) continue;
    if (region.dataset.gone) updateList(region, fresh, pointed);
    else if (region.dataset.live === "always" || !isInUse(region)) region.replaceWith(fresh);
  }
}

// Rows keep their places in the list under the pointer, and in those above it. A finger could come down anywhere.
function updateList(list, fresh, pointed) {
  const isPointed = pointed?.contains(list);
  const isAbove = pointed && !isPointed && list.compareDocumentPosition(pointed) & Node.DOCUMENT_POSITION_FOLLOWING;
  const rows = list.querySelector("ul");
  const mustStay = isPointed || isInUse(list) || matchMedia("(pointer: coarse)").matches;
  if (!isAbove && !(rows && mustStay)) return list.replaceWith(fresh);
  const freshRows = new Map([...fresh.querySelectorAll("li")].map((row) => [row.id, row]));
  for (const row of [...(rows?.children ?? [])]) {
    const freshRow = freshRows.get(row.id);
    freshRows.delete(row.id);
    if (freshRow?.innerHTML === row.innerHTML) continue;
    (freshRow ?? row).style.height = `${row.getBoundingClientRect().height}px`;
    if (freshRow) {
      row.replaceWith(freshRow);
    } else {
      row.classList.add("gone");
      row.querySelector(".status").textContent = list.dataset.gone;
    }
  }
  if (!isAbove) rows.append(...freshRows.values());
}

function delayClicks(controls) {
  for (const control of controls) control.animate({ pointerEvents: ["none", "none"] }, CLICK_DELAY_MS);
}

// A button that a change has moved takes no click for a moment, since that click was aimed at something else.
function changeLayout(change) {
  const placeOf = (button) => JSON.stringify(button.getBoundingClientRect());
  const before = [...document.querySelectorAll(".guarded button")].map((button) => [button, placeOf(button)]);
  change();
  delayClicks(before.filter(([button, place]) => place !== placeOf(button)).map(([button]) => button));
}

function guardDecisions() {
  if (!document.querySelector(".guarded")) return;
  document.addEventListener("visibilitychange", () => delayClicks(document.querySelectorAll(".guarded button")));
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
}

function prependRows(feed, fresh) {
  const rows = [...fresh.querySelectorAll("tr[data-older]")];
  const isGap = "hasGap" in fresh.dataset;
  feed.dataset.next = fresh.dataset.next;
  if (!rows.length) return;
  if (isGap) feed.replaceChildren();
  for (const id of ["nothing", ...rows.map((row) => row.id)]) document.getElementById(id)?.remove();
  feed.prepend(...rows);
  if (isGap || feed.rows.length > MAX_ROWS) {
    while (feed.rows.length > MAX_ROWS) feed.deleteRow(-1);
    const older = document.getElementById("older");
    older.href = feed.lastElementChild.dataset.older;
    older.parentElement.hidden = false;
  }
}

async function update() {
  const feed = document.querySelector("[data-next]");
  if (feed && isInUse(feed)) return;
  const address = feed?.dataset.next ?? location.href;
  const response = await fetch(hasProof ? withProof(address) : address, { headers: { "tidegate-refresh": "yes" } });
  if (response.status === 205) return "You have been signed out. Load the page again to sign in.";
  if (!response.ok) return "This page could not be brought up to date.";
  if (response.status === 204) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localiseTimes(page);
  changeLayout(() => replaceRegions(page));
  if (feed) prependRows(feed, page.getElementById("feed"));
}

async function keepUpToDate(pause, notice) {
  let isPaused = false;
  pause?.addEventListener("click", () => {
    isPaused = !isPaused;
    pause.classList.toggle("live", !isPaused);
    pause.textContent = isPaused ? "Resume updates" : "Pause updates";
  });
  pause?.removeAttribute("hidden");
  while (document.querySelector("[data-live], [data-next]")) {
    await new Promise((wake) => setTimeout(wake, SECONDS_BETWEEN_UPDATES * 1000));
    if (isPaused || document.hidden) continue;
    const problem = await update().catch(() => "The gateway does not answer. This is what it last said.");
    changeLayout(() => {
      notice.hidden = !problem;
      if (problem && notice.textContent !== problem) notice.textContent = problem;
    });
  }
}

addEventListener("DOMContentLoaded", () => {
  setUpThemeSwitch(document.getElementById("theme"));
  localiseTimes(document);
  document.querySelectorAll("[type=datetime-local]").forEach(localiseTimeField);
  guardForms();
  guardDecisions();
  keepUpToDate(document.getElementById("pause"), document.getElementById("stale"));
});
