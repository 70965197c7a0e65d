// A button runs the repair DAG twice through Airflow's own API: for a preview, and for good once that is confirmed.
const panel = document.getElementById("repair");
const [heading, text, confirmation, cancel] = ["h3", "p", ".confirm", ".cancel"].map((s) => panel.querySelector(s));
const choices = document.querySelectorAll("button[data-action]");

async function ask(method, path, body) {
  const headers = { "Content-Type": "application/json", Accept: "application/json" };
  const reply = await fetch(panel.dataset.api + path, { method, headers, body: body && JSON.stringify(body) });
  if (!reply.ok) throw new Error(`Airflow answered ${reply.status}: ${JSON.stringify((await reply.json()).detail)}`);
  return reply.json();
}

// Returns what the task says, or throws its refusal.
async function repair(action, apply) {
  if ((await ask("GET", "")).is_paused) await ask("PATCH", "?update_mask=is_paused", { is_paused: false });
  const conf = { action, apply, load_id: Number(panel.dataset.load), warehouse_conn_id: panel.dataset.warehouse };
  let run = await ask("POST", "/dagRuns", { logical_date: null, conf });
  const path = `/dagRuns/${encodeURIComponent(run.dag_run_id)}`;
  while (!["success", "failed"].includes(run.state)) {
    await new Promise((resolve) => setTimeout(resolve, 500));
    run = await ask("GET", path);
  }
  const said = async (key) => (await ask("GET", `${path}/taskInstances/repair/xcomEntries/${key}`)).value;
  if (run.state === "success") return said("return_value");
  throw new Error(await said(panel.dataset.refusal).catch(() => `The run ${run.dag_run_id} failed. Its log says why.`));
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
for (const choice of choices) {
  choice.onclick = () => {
    show("Working out what would happen …", "", { isBusy: true });
    const showPreview = (words) => show("Nothing has changed yet. This is what would happen", words, { mayConfirm: true });
    repair(choice.dataset.action, false).then(showPreview, showFailure);
    confirmation.onclick = () => {
      show("Doing it …", "", { isBusy: true });
      repair(choice.dataset.action, true).then((words) => show("Done", words), showFailure);
    };
  };
}
