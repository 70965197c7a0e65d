// A button runs the repair DAG twice through Airflow's own API: for a preview, and for good once that is confirmed.
const panel = document.getElementById("repair");
const [heading, text, confirmation, cancel] = ["h3", "p", ".confirm", ".cancel"].map((s) => panel.querySelector(s));
const choices = document.querySelectorAll("button[data-action]");
const OUT_OF_REACH = [502, 503, 504];

const pause = () => new Promise((resolve) => setTimeout(resolve, 500));

// Asks until Airflow answers, since a repair goes on whether or not this browser can see it.
// Returns null for the status that is `tolerated`.
async function ask(method, path, { body, tolerated } = {}) {
  const headers = { "Content-Type": "application/json", Accept: "application/json" };
  for (;;) {
    const answer = await fetch(panel.dataset.api + path, { method, headers, body: body && JSON.stringify(body) })
      .then(async (reply) => ({ status: reply.status, isOk: reply.ok, content: await reply.text() }))
      .catch(() => null);
    if (answer && !OUT_OF_REACH.includes(answer.status)) {
      text.textContent = "";
      if (answer.isOk) return JSON.parse(answer.content);
      if (answer.status === tolerated) return null;
      throw new Error(`Airflow answered ${answer.status}: ${answer.content}`);
    }
    text.textContent = "Airflow cannot be reached. Still waiting …";
    await pause();
  }
}

// Runs the DAG to its end. Returns the run, and a function that reads one of its task's XComs.
async function runDag(conf) {
  if ((await ask("GET", "")).is_paused) await ask("PATCH", "?update_mask=is_paused", { body: { is_paused: false } });
  // The id is chosen here, so that a request which is sent again cannot start a second run.
  const id = `page__${new Date().toISOString()}_${crypto.getRandomValues(new Uint32Array(1))[0]}`;
  await ask("POST", "/dagRuns", { body: { dag_run_id: id, logical_date: null, conf }, tolerated: 409 });
  const path = `/dagRuns/${encodeURIComponent(id)}`;
  let run;
  do {
    await pause();
    run = await ask("GET", path);
  } while (!["success", "failed"].includes(run.state));
  const xcoms = `${path}/taskInstances/repair/xcomEntries`;
  return { run, said: async (key) => (await ask("GET", `${xcoms}/${key}`, { tolerated: 404 }))?.value };
}

// Previews an action or, given the preview that was confirmed, carries it out.
async function repair(action, confirmed) {
  show(confirmed ? "Doing it …" : "Working out what would happen …", "", { isBusy: true });
  const { load, warehouse, confirms, preview: previewKey, refusal } = panel.dataset;
  const conf = { action, apply: Boolean(confirmed), load_id: Number(load), warehouse_conn_id: warehouse };
  const { run, said } = await runDag({ ...conf, [confirms]: confirmed?.fingerprint });
  // A confirmed run leaves a preview only if the one that was confirmed no longer holds.
  const preview = await said(previewKey);
  if (preview) {
    const title = confirmed
      ? "The table has changed since, so nothing was done. This is what would happen now"
      : "Nothing has changed yet. This is what would happen";
    show(title, preview.text, { mayConfirm: true });
    confirmation.onclick = () => repair(action, preview).catch(showFailure);
  } else if (run.state === "success") {
    show("Done", await said("return_value"));
  } else {
    throw new Error((await said(refusal)) ?? `The run ${run.dag_run_id} failed. Its log says why.`);
  }
}

function show(title, words, { isBusy = false, mayConfirm = false } = {}) {
  [heading.textContent, text.textContent] = [title, words];
  [panel.hidden, confirmation.hidden, cancel.hidden] = [false, !mayConfirm, isBusy];
  cancel.textContent = mayConfirm ? "Cancel" : "Close";
  choices.forEach((choice) => (choice.disabled = isBusy));
  panel.scrollIntoView({ block: "nearest" });
}

const showFailure = (error) => show("That did not work", error.message);
cancel.onclick = () => location.reload();
for (const choice of choices) choice.onclick = () => repair(choice.dataset.action).catch(showFailure);
