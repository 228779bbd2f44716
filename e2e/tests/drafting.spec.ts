import { expect, test } from "../support/test";

test("every legal start lights up, and an illegal drop says why and names them", async ({ deck, machine, page }) => {
  await deck.dragOver(deck.profile("2g.20gb"), 1, 7);
  await expect(page.getByRole("button", { name: /^GPU 1, .*fits here/ })).toHaveCount(2);
  await expect(deck.target(0, 2)).toHaveAccessibleName(/replaces/);
  await expect(deck.gpu(1)).toContainText("No 2g.20gb can cover slice 7.2g.20gb can start at slice 0 or 4.");
  await deck.expectAccessible();
  await page.mouse.up();
  await expect(deck.draft.getByRole("alert")).toContainText("2g.20gb can start at slice 0 or 4.");

  await deck.drag(deck.profile("2g.20gb"), 2, 0);
  await expect(deck.draft.getByRole("alert")).toContainText("The A30 has no 2g.20gb.The nearest is 2g.12gb.");
  await expect(deck.draft).toContainText("No changes drafted");
  await expect(deck.gpu(1).getByText("stranded")).toBeVisible();
  expect(machine.calls()).toEqual([]);
});

test("a busy instance can't be dropped on, moved or removed", async ({ deck, machine, page }) => {
  const [busy, why] = [deck.tile(0, "3g.40gb at slices 4–7"), /3g.40gb at slices 4–7 is busy with python3 \(PID \d+\)/];
  const attempts = [
    () => deck.drag(deck.profile("3g.40gb"), 0, 5),
    () => deck.drag(busy, 1, 0),
    () => busy.press("Delete"),
    () => busy.click().then(() => deck.button("Destroy").press("Enter")),
  ];
  for (const attempt of attempts) {
    await attempt();
    await expect(deck.draft.getByRole("alert")).toContainText(why);
    await deck.button("Dismiss").click();
  }
  await expect(deck.draft).toContainText("No changes drafted");
  await expect(page.getByRole("button", { name: "Review plan" })).toBeDisabled();
  expect(machine.calls()).toEqual([]);
});

test("a live frame doesn't break a drag, and the verdict follows it", async ({ deck, machine, page }) => {
  await deck.dragOver(deck.profile("1g.10gb"), 0, 2);
  machine.sim("run", 0, 2, "--command", "latecomer");
  await expect(deck.gpu(0)).toContainText("2g.20gb at slices 2–3 is busy with latecomer");
  machine.sim("stop", 0, 2);
  await expect(deck.gpu(0)).toContainText("It replaces 2g.20gb");
  await page.mouse.up();
  await expect(deck.tile(0, "1g.10gb at slice 2, create")).toBeVisible();
});

test("the draft has undo, redo and discard, and survives a reload", async ({ deck, machine, page }) => {
  await deck.drag(deck.profile("2g.20gb"), 1, 0);
  await deck.drag(deck.profile("2g.20gb"), 1, 5);
  await deck.button("Undo").click();
  await page.reload();
  await expect(deck.draft).toContainText("1 change on GPU 1");
  await deck.button("Redo").click();
  await expect(deck.tile(1, "2g.20gb at slices 4–5, create")).toBeVisible();
  await deck.button("Discard").click();
  await expect(deck.draft).toContainText("No changes drafted");

  await deck.tile(0, "2g.20gb at slices 2–3").press("Delete");
  await deck.tile(0, "Destroy 2g.20gb").click();
  await expect(deck.draft).toContainText("No changes drafted");
  expect(machine.calls()).toEqual([]);
});

test("an idle instance moves to another GPU, as a destroy and a create", async ({ deck, machine }) => {
  await deck.drag(deck.tile(0, "2g.20gb at slices 2–3"), 1, 4);
  await deck.apply("Destroy 1, create 1 on GPUs 0 and 1");
  expect([machine.layout(0), machine.layout(1)]).toEqual(["2g.20gb@0! 3g.40gb@4!", "1g.10gb@2! 2g.20gb@4 1g.10gb@6!"]);
});

test("a drop on an idle GPU with MIG off enables it and creates, in one plan", async ({ deck, machine, page }) => {
  await page.getByLabel("GPU model").selectOption({ label: "A30" });
  await deck.drag(deck.profile("2g.12gb"), 2, 3);
  await deck.apply("Enable MIG, create 1 on GPU 2");
  expect(machine.layout(2)).toBe("2g.12gb@2");
  expect(machine.calls().map(({ gpu, call }) => `${gpu} ${call}`)).toEqual(["2 set_mode", "2 create_instance", "2 create_compute"]);

  await deck.button("GPU 2 A30").click();
  await deck.button("Turn MIG off").click();
  await deck.apply("Destroy 1, disable MIG on GPU 2");
  expect(machine.layout(2)).toBe("off");
});

test("asking by size picks up the smallest profile whose real memory is enough", async ({ deck, page }) => {
  await page.getByLabel("Pick a profile by size").fill("10 GiB");
  await page.keyboard.press("Enter");
  await expect(deck.profile("1g.20gb")).toHaveAttribute("aria-pressed", "true");
});

test.describe("with a split instance", () => {
  test.use({ gpus: "a100-40gb: 4g.20gb@0[2!,1,1] 3g.20gb@4", permissions: ["clipboard-read", "clipboard-write"] });

  test("compute instances are split and merged around the busy one", async ({ deck, machine }) => {
    await deck.tile(0, "4g.20gb").click();
    await expect(deck.button("Whole")).toBeDisabled();
    await expect(deck.button("Whole")).toHaveAccessibleDescription(/A 2c compute instance in 4g.20gb at slices 0–3 is busy/);
    await deck.button("2c + 2c").click();
    await deck.tile(0, "3g.20gb").click();
    await deck.button("2c + 1c").click();
    await deck.expectAccessible();
    await deck.apply("Destroy 3, create 3 on GPU 0");
    expect(machine.layout(0)).toBe("4g.20gb@0[2!,2] 3g.20gb@4[2,1]");
  });

  test("the inspector shows processes, a UUID to copy, and no figure that the card lacks", async ({ deck, machine, page }) => {
    await deck.tile(0, "4g.20gb").click();
    await expect(deck.inspector.getByRole("listitem")).toContainText(/python3 train.py.*GiB.*PID \d+ · research/);
    await expect(deck.inspector).toContainText("SM activityunavailable");
    await deck.inspector.getByRole("button", { name: /^Copy MIG-/ }).first().click();
    await expect(deck.inspector).toContainText("Copied");
    const copied = await page.evaluate<string>("navigator.clipboard.readText()");
    expect(machine.migdeck("status")).toContain(`2c ${copied}\n`);
  });
});
