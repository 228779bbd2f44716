import { readFileSync } from "node:fs";

import { expect, test } from "../support/test";

test.use({ gpus: "a30; a30: 2g.12gb@0! 2g.12gb@2; h100: off" });

test("a request is granted, another waits with its reason, and a release serves it", async ({ deck, machine, page }) => {
  deck.expectFailedRequests(/422/);
  const answer = page.getByRole("status", { name: "Answer" });
  const ask = async (size: string) => {
    await page.getByLabel("Memory or profile").fill(size);
    await deck.button("Ask for a lease").click();
  };
  await deck.goTo("Requests");
  await ask("20G");
  await expect(answer).toContainText("The largest that could be is 2g.12gb");
  await page.getByRole("link", { name: "Sharing and quotas" }).click();
  await page.getByRole("group", { name: "GPU 0" }).getByRole("button", { name: "On-demand" }).click();
  await expect(page.getByRole("button", { name: "On-demand", pressed: true })).toHaveCount(1);
  await page.getByRole("link", { name: "Leases" }).click();
  await page.getByLabel("For", { exact: true }).fill("root2");
  await ask("20G");
  await expect(answer).toContainText(/Leased 4g.24gb on GPU 0.*CUDA_VISIBLE_DEVICES=MIG-/);
  expect(machine.layout(0)).toBe("4g.24gb@0");

  await page.getByLabel("For", { exact: true }).fill("serving, students");
  await ask("1g.6gb");
  await expect(deck.section("Queue")).toContainText("There is no room");
  await deck.expectAccessible();
  await deck.button(/^Release l/).click();
  await deck.button(/ for good$/).click();
  await expect(answer).toContainText("Granted 2 leases");
  const download = page.waitForEvent("download");
  await answer.getByRole("link").click();
  expect(readFileSync(await (await download).path(), "utf8")).toMatch(/^user,uuid.*\nserving,MIG-.*\nstudents,MIG-/);

  machine.sim("run", 0, machine.layout(0).at(-1) ?? "");
  await expect(deck.section("Leases")).toContainText("Not the owner's");
});

test("seats are drawn, with the device plugin's configuration, and quotas are set", async ({ deck, machine, page }) => {
  machine.migdeck("gpu", "2", "on-demand", "on");
  await deck.goTo("Requests");
  await page.getByRole("link", { name: "Sharing and quotas" }).click();
  await page.getByLabel("Share", { exact: true }).selectOption({ label: "GPU 2, whole" });
  await page.getByLabel("By", { exact: true }).selectOption("time-slicing");
  await deck.button("Open the seats").click();
  await expect(page.getByRole("list", { name: "Seats" }).getByRole("listitem")).toHaveCount(4);
  machine.migdeck("request", "--memory", "30Gi", "--for", "research");
  await expect(page.getByRole("list", { name: "Seats" }).getByRole("listitem")).toHaveText([/research30/, "free", "free", "free"]);
  await page.getByText("Kubernetes device plugin").click();
  await expect(page.locator("pre")).toContainText(/timeSlicing:.*nvidia.com\/gpu.*replicas: 4/s);

  await page.getByLabel("Name").fill("research");
  await page.getByLabel("Maximum").fill("40Gi");
  await deck.button("Set the quota").click();
  await expect(deck.section("Quotas").getByRole("row", { name: /research – 40.* 30/ })).toBeVisible();
});

test("a draft that a job got in the way of is queued, and applies itself", async ({ deck, machine }) => {
  await deck.tile(1, "2g.12gb at slices 2–3").click();
  await deck.button("Remove").click();
  machine.sim("run", 1, 2);
  await deck.draft.getByRole("button", { name: "Apply when idle…" }).click();
  await deck.review.getByLabel("Reason").fill("room for Monday");
  await deck.expectAccessible();
  await deck.button("Queue this change").click();
  await expect(deck.section("To apply when idle")).toContainText("is busy");
  expect(machine.calls()).toEqual([]);
  machine.sim("stop", 1, 2);
  await expect(deck.section("To apply when idle")).toBeHidden();
  expect(machine.layout(1)).toBe("2g.12gb@0!");
  await deck.goTo("GPUs");
  await expect(deck.draft).toContainText("No changes drafted");
});

test("a probe is plotted", async ({ deck, machine, page }) => {
  await page.goto(`${machine.origin}/requests?view=probes`);
  await expect(page.getByRole("main")).toContainText("Nothing has been measured yet");
  machine.probe("--gpu", "2", "--gemm", "64", "--gemv", "64", "--run-ms", "10", "--repeats", "1");
  await expect(deck.section("Speed of each job").getByRole("figure")).toHaveText([/^GEMM 64².*alone.*time-slicing.*100%.*MPS.*7 at once.*beside GEMV/, /^GEMV/]);
});
