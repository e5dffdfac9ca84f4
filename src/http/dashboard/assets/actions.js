
// Turns each `form.action` into a call of the API. See parts/action.rs for its attributes.

const jobs = (count) => `${count.toLocaleString("en-US")} job${count === 1 ? "" : "s"}`;

function toast(text, tone = "good") {
  Object.assign($("#toast"), { textContent: text, className: tone, hidden: false });
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => ($("#toast").hidden = true), tone === "good" ? 5000 : 15000);
}

function confirmed(question, button) {
  const dialog = $("#confirm");
  $("#question").textContent = question;
  Object.assign($("#confirmed"), { textContent: button.textContent, className: button.matches(".bad") ? "bad" : "accent" });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true }));
}

// The reply's text. A refusal is thrown, in the server's own words.
async function call(method, path, body) {
  const reply = await fetch(path, { method, body }).catch(() => {
    throw new Error("The server did not answer, so this may or may not have been done.");
  });
  if (reply.ok) return reply.text();
  const problem = await reply.json().catch(() => ({ detail: `The server answered ${reply.status}.` }));
  throw new Error(problem.detail);
}

function jsonOf(field) {
  if (!("json" in field.dataset)) return JSON.stringify(field.value);
  try {
    JSON.parse(field.value);
  } catch (error) {
    throw new Error(`${$("span", field.closest("label")).textContent}: ${error.message}`);
  }
  return field.value;
}

// The body is put together as text, since a number that passed through JavaScript could lose digits.
// A patch has only the settings that were changed, and null for those that were cleared.
function bodyOf(form, isPatch) {
  if ($("[type=file]", form)) return new FormData(form);
  const fields = $$("[name]:enabled", form);
  if (fields.length === 0) return form.dataset.body;
  const object = (members) => `{${members.map(([name, value]) => `"${name}":${value}`).join(",")}}`;
  const members = [...Map.groupBy(fields, (field) => field.name.split(".")[0])].flatMap(([name, parts]) => {
    const filled = parts.filter((field) => field.value.trim() !== "");
    if (isPatch && parts.every((field) => field.value === field.defaultValue)) return [];
    if (filled.length === 0) return isPatch ? [[name, "null"]] : [];
    if (parts[0].name === name) return [[name, jsonOf(parts[0])]];
    return [[name, object(filled.map((field) => [field.name.split(".")[1], jsonOf(field)]))]];
  });
  return object(members);
}

async function callForEach(method, path, ids) {
  const outcomes = await Promise.allSettled(ids.map((id) => call(method, path.replace("{id}", id))));
  const refused = outcomes.filter(({ status }) => status === "rejected");
  if (refused.length > 0) {
    throw new Error(`Done for ${ids.length - refused.length} of ${jobs(ids.length)}: ${refused[0].reason.message}`);
  }
  return `{"count":${ids.length}}`;
}

async function perform(form) {
  // A live update may change the form while the question is open, so everything is read first.
  const { question, count, done, then } = form.dataset;
  const [method, path] = form.dataset.call.split(" ");
  const body = bodyOf(form, method === "PATCH");
  const button = $("button", form).cloneNode(true);
  const ids = path.includes("{id}") ? $$(".tick :checked").map((box) => box.value) : null;
  if (question) {
    const howMany = ids ? jobs(ids.length) : count ? await call("GET", count) : "";
    if (!(await confirmed(question.replace("{count}", howMany), button))) return;
  }

  const reply = await (ids ? callForEach(method, path, ids) : call(method, path, body));
  const figure = (name) => reply.match(new RegExp(`"${name}":(\\d+)`))?.[1];
  const filled = (text) => text.replace("{id}", figure("id")).replace("{count}", jobs(Number(figure("count"))));
  const report = reply.includes('"duplicate":true') ? filled("Job {id} already has that key.") : filled(done);
  form.closest("dialog")?.close();
  form.reset();
  for (const box of $$(":checked")) box.checked = false;
  if (then) {
    await fetch(filled(then), { headers: { "Cache-Control": "no-cache" } });
    sessionStorage.setItem("toast", report);
    location.assign(filled(then));
  } else {
    await refresh({ force: true });
    toast(report);
  }
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches(".action")) return;
  event.preventDefault();
  if (form.isBusy) return;
  form.isBusy = true;
  $(".refusal", form)?.remove();
  try {
    await perform(form);
  } catch ({ message }) {
    if (form.closest("dialog")) {
      form.append(Object.assign(document.createElement("p"), { className: "refusal", role: "alert", textContent: message }));
    } else {
      toast(message, "bad");
      refresh({ force: true });
    }
  } finally {
    form.isBusy = false;
  }
});

addEventListener("click", ({ target }) => {
  if (target.dataset?.opens) document.getElementById(target.dataset.opens).showModal();
  if (target.id === "tick-all") for (const box of $$(".tick input")) box.checked = target.checked;
});

addEventListener("DOMContentLoaded", () => {
  const report = sessionStorage.getItem("toast");
  sessionStorage.removeItem("toast");
  if (report && $("#toast")) toast(report);
});
