// A card comes from the server, which escapes it. All other names and cells reach the page as text, never as markup.

import { NeedsKey, ask, askJson, loadPicture, setKey } from "./api.js";
import { Box } from "./box.js";
import { Filters } from "./filters.js";

const PAGE_OF_HITS = 24;
const MOST_HITS = 960;
const PREVIEW_SIZE = 1024;
const SECONDS_BETWEEN_LOOKS = 5;

const $ = (id) => document.getElementById(id);
const box = new Box($("stage"), $("box"), () => go());
const filters = new Filters(() => go());
const files = new Map(); // the history's entries name them, as they are too large to go in there

let query = null; // { name, picture } for an indexed photo, { name, file } with a key of `files`, or { name, text }
let shown = null; // { hits, offset, hasMore, isMatch, withWeak }
let request = new AbortController();
let health = {};

// Only the latest piece of work may show its result.
async function whileWaiting(heading, work) {
  request.abort();
  const { signal } = (request = new AbortController());
  $("heading").textContent = heading;
  $("notice").hidden = $("more").hidden = $("login").hidden = $("answer").hidden = true;
  $("results").ariaBusy = "true";
  shown = null;
  try {
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    $("login").hidden = !(error instanceof NeedsKey);
    show($("login").hidden ? "That did not work" : "Sign in", [], error.message, true);
    if (error instanceof NeedsKey) focusKey();
  }
  if (!signal.aborted) $("results").ariaBusy = "false";
}

function focusKey() {
  $("key").focus();
  $("key").select();
}

function parameters(others) {
  const given = Object.entries({ ...others, cards: true }).filter(([, value]) => value);
  return new URLSearchParams([...given, ...filters.where.map((condition) => ["where", condition])]);
}

// Each search is an entry of the history, so that Back leads to the one before, with its pages and its place.
function go() {
  history.replaceState({ ...history.state, count: shown?.offset, withWeak: shown?.withWeak, place: scrollY }, "");
  history.pushState({ query, edges: box.edges, filters: filters.state }, "");
  search();
}

async function returnTo(state) {
  const isLost = state?.query?.file && !files.has(state.query.file);
  filters.set(state?.filters ?? { label: "", group: "", conditions: [] });
  const drawn = setQuery(isLost ? null : (state?.query ?? null));
  box.set(query ? state.edges : null);
  await Promise.all([drawn, search(state?.count, state?.withWeak)]);
  if (isLost && $("notice").hidden) tell(`A reload forgets your photo. Choose ${state.query.name} again.`);
  if (state?.place) scrollTo(0, state.place);
}

function askForHits(k, offset, signal) {
  const { picture, file, text } = query;
  const how = { text, part: box.edges?.join(), group_by: filters.state.group, rerank: !text && $("verify").checked && "geometric" };
  const judge = !offset && Boolean(file || box.edges); // a whole photo of the collection needs no verdict
  const asked = parameters({ k, offset, judge, ...how });
  if (picture) return askJson(`photos/${picture}/hits?${asked}`, { signal });
  return askJson(`search?${asked}`, { method: "POST", body: files.get(file), signal });
}

function search(count = PAGE_OF_HITS, withWeak = false) {
  $("whole").hidden = !box.edges;
  describeIndex();
  if (!query) return showSample();
  return whileWaiting("Searching…", async (signal) => {
    const { hits, is_match, identification } = await askForHits(count, 0, signal);
    // An unknown product's closest photos still help, so only an index without labels hides them.
    shown = { hits, offset: count, hasMore: hits.length === count, isMatch: is_match !== false, withWeak: withWeak || Boolean(identification) };
    showAnswer(identification);
    showHits();
  });
}

// The hits so far stay, whatever happens. A photo that was added meanwhile pushes one of them onto the next page.
async function searchFurther() {
  const before = shown;
  $("more").disabled = true;
  try {
    const { hits } = await askForHits(PAGE_OF_HITS, before.offset, request.signal);
    if (shown !== before) return;
    const known = new Set(before.hits.map((hit) => hit.id + hit.picture));
    const others = hits.filter((hit) => !known.has(hit.id + hit.picture));
    shown = { ...before, hits: [...before.hits, ...others], offset: before.offset + PAGE_OF_HITS, hasMore: hits.length === PAGE_OF_HITS };
    showHits();
  } catch (error) {
    if (shown === before) $("more").textContent = `${error.message} Try again`;
  } finally {
    $("more").disabled = false;
  }
}

function showAnswer(identification) {
  if (!identification) return;
  const { label, confidence, candidates } = identification;
  const percent = (share) => `${Math.min(Math.round(100 * share), 99)}%`;
  const others = candidates.slice(label === null ? 0 : 1).map((each) => `${each.label} (${percent(each.confidence)})`);
  $("answer").hidden = false;
  $("answer").classList.toggle("unknown", label === null);
  $("answer-label").textContent = label ?? "Unknown";
  $("answer-confidence").textContent = label === null ? "No label is likely enough." : `${percent(confidence)} confidence`;
  $("answer-others").textContent = others.length ? `${label === null ? "Closest" : "Next"}: ${others.join(", ")}` : "";
}

function showSample() {
  return whileWaiting("Loading…", async (signal) => {
    const photos = await askJson(`photos?${parameters({ count: 12 })}`, { signal });
    if (photos.length) show("Or start from one of the collection's photos", photos);
    else show("No photos", [], filterNote() || "There is nothing to show. Add photos with: lookalike index PHOTOS INDEX");
  });
}

const hasLeast = () => $("least").value !== "" && !query?.text; // a text scores far lower
const isWeak = (hit) => Boolean(shown) && (hasLeast() ? hit.score < $("least").valueAsNumber : !shown.isMatch);
const filterNote = () => (filters.where.length ? `A filter is on: only photos with ${filters.where.join(" and ")} count.` : "");

function showHits() {
  if (!shown) return;
  const { hits, hasMore, withWeak } = shown;
  const matches = hits.filter((hit) => !isWeak(hit));
  const tooLow = `is below the least score of ${$("least").value}`;
  const cause = hits.length
    ? `The closest photo scores ${hits[0].score.toFixed(3)}, which ${hasLeast() ? tooLow : "is too little to be sure"}.`
    : "No photo is left to search.";
  const count = matches.length === 1 ? "1 match" : `${matches.length} matches`;
  const heading = matches.length < hits.length ? `${count}, then weaker hits` : hasMore ? `The best ${count}` : count;
  const hidesSome = hits.length > 0 && !matches.length && !withWeak;
  const needsCause = $("answer").hidden || hasLeast() || !hits.length;
  show(matches.length ? heading : needsCause ? "No match" : "The closest photos", hidesSome ? [] : hits, !matches.length && needsCause && `${cause} ${filterNote()}`);
  $("more").hidden = !hidesSome && (!hasMore || hits.length >= MOST_HITS);
  $("more").textContent = hidesSome ? "Show the closest anyway" : "Show more";
  $("more").onclick = async () => {
    const next = $("cards").children.length;
    if (hidesSome) {
      shown.withWeak = true;
      showHits();
    } else await searchFurther();
    ($("cards").children[next]?.firstChild ?? $("more")).focus();
  };
}

function show(heading, photos, notice, isError = false) {
  $("heading").textContent = heading;
  tell(notice, isError);
  $("cards").replaceChildren(...photos.map(card));
}

function tell(notice, isError = false) {
  $("notice").hidden = !notice;
  $("notice").textContent = notice || "";
  $("notice").classList.toggle("error", isError);
  if (isError) $("notice").scrollIntoView({ block: "nearest" });
}

function card(photo) {
  const item = (photo.element ??= Object.assign(document.createElement("li"), { innerHTML: `<button>${photo.card}</button>` }));
  const [button, image] = [item.firstChild, item.querySelector("img:not([src])")];
  button.className = isWeak(photo) ? "card weak" : "card";
  button.onclick = (event) => {
    if (event.detail > 1) return; // a double click's second half lands on another photo
    searchFor({ name: photo.name, picture: photo.picture });
    $("heading").focus({ preventScroll: true }); // this card is about to go
  };
  const missing = Object.assign(document.createElement("span"), { className: "picture", textContent: "No picture" });
  const placeRegion = () => item.querySelector(".region")?.setAttribute("viewBox", `0 0 ${image.naturalWidth} ${image.naturalHeight}`);
  if (image) loadPicture(image, `photos/${photo.picture}`).then(placeRegion, () => image.replaceWith(missing));
  return item;
}

// The server draws the query: a browser shows fewer formats, and turns some otherwise.
async function setQuery(next) {
  query = next;
  box.set(null);
  $("invitation").hidden = Boolean(next);
  $("query").hidden = !next;
  $("whole").hidden = $("stage").hidden = $("hint").hidden = true;
  $("text").value = next?.text ?? "";
  $("least").disabled = $("verify").disabled = Boolean(next?.text);
  if (!next) return;
  Object.assign($("query-name"), { textContent: next.text ? `“${next.text}”` : next.name.split("/").pop(), title: next.name });
  if (next.text) return;
  try {
    const response = await (next.picture
      ? ask(`photos/${next.picture}?size=${PREVIEW_SIZE}`)
      : ask(`preview?size=${PREVIEW_SIZE}`, { method: "POST", body: files.get(next.file) }));
    const image = await response.blob();
    if (query !== next) return;
    URL.revokeObjectURL($("preview").src);
    $("preview").src = URL.createObjectURL(image);
    await $("preview").decode();
  } catch {
    return; // the search says what is wrong, or does without the picture
  }
  $("stage").style.setProperty("--aspect", $("preview").naturalWidth / $("preview").naturalHeight);
  $("stage").hidden = $("hint").hidden = query !== next;
}

function searchFor(next) {
  setQuery(next);
  go();
  scrollTo(0, 0);
}

const refuse = (cause) => whileWaiting("", () => Promise.reject(new Error(cause)));

async function takeFile(file, isFolder = false) {
  if (isFolder || !(await file.slice(0, 1).arrayBuffer().catch(() => null))) {
    return refuse(`${file.name} is a folder, or cannot be opened. Give one photo.`);
  }
  if (file.size > health.most_body_bytes) {
    return refuse(`${file.name} is over the limit of ${health.most_body_bytes / 1e6} MB. Give a smaller photo.`);
  }
  const key = `${performance.timeOrigin} ${files.size}`;
  files.set(key, file);
  searchFor({ name: file.name || "Pasted photo", file: key });
}

// What fails here is asked for again at the next look.
async function describeIndex() {
  try {
    const now = await askJson("health");
    $("size").textContent = `${now.photos.toLocaleString("en")} photo${now.photos === 1 ? "" : "s"}`;
    [$("words").hidden, $("verify-setting").hidden] = [!now.takes_text, !now.can_verify];
    const isNew = now.revision !== health.revision;
    health = { ...now, revision: health.revision };
    if (isNew) filters.describe(...(await Promise.all([askJson("labels"), askJson("columns")])));
    health.revision = now.revision;
  } catch {
    return;
  }
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  if ($("file").files.length) takeFile($("file").files[0]);
  $("file").value = ""; // or the same file could not be chosen again
};
$("shuffle").onclick = () => searchFor(null);
$("whole").onclick = () => {
  box.set(null);
  $("stage").focus();
  go();
};
$("verify").onchange = () => search();
$("words").onsubmit = (event) => {
  event.preventDefault();
  searchFor({ name: $("text").value, text: $("text").value });
};
$("least").oninput = showHits;
$("login").onsubmit = (event) => {
  event.preventDefault();
  setKey($("key").value);
  returnTo(history.state);
};
window.addEventListener("popstate", (event) => returnTo(event.state));
document.addEventListener("paste", (event) => event.clipboardData.files.length && takeFile(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  const { files, items } = event.dataTransfer;
  if (files.length) takeFile(files[0], [...items].some((item) => item.webkitGetAsEntry()?.isDirectory));
  else refuse("That was a link or text. Save the picture, and drop its file.");
});

setInterval(() => document.hidden || !$("login").hidden || describeIndex(), 1000 * SECONDS_BETWEEN_LOOKS);
history.scrollRestoration = "manual";
$("options").open = matchMedia("(min-width: 761px)").matches; // on a phone, they would push the hits off the screen
returnTo(history.state);
