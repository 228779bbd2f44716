// What runs is what was reviewed, whatever other people do meanwhile.
import { PASSWORD } from "../support/machine";
import { expect, test } from "../support/test";

test("a queued destruction shows on its tile, and spares an instance that is created later", async ({ deck, machine }) => {
  await deck.tile(1, "1g.10gb at slice 2").click();
  await deck.button("Destroy when idle…").click();
  await expect(deck.review).toContainText("it waits for 1g.10gb at slice 2 (busy: research's python3 train.py)");
  await deck.button("Queue this change").click();
  await expect(deck.tile(1, "1g.10gb at slice 2")).toContainText("queued: destroy");

  await deck.drag(deck.profile("2g.20gb"), 1, 0);
  await deck.apply("Create 1 on GPU 1");
  machine.sim("stop", 1, 2);
  await expect.poll(() => machine.layout(1)).toBe("2g.20gb@0 1g.10gb@6!");
  await expect(deck.gpu(1)).not.toContainText(/queued/i);
});

test("a drop that changes nothing leaves no edit behind", async ({ deck, machine }) => {
  await deck.drag(deck.profile("2g.20gb"), 0, 2);
  await expect(deck.button("Undo")).toBeDisabled();
  machine.sim("destroy", 0, 2);
  machine.sim("create", 0, "1g.10gb@2");
  await expect(deck.tile(0, "1g.10gb at slice 2, idle")).toBeVisible();
  await expect(deck.draft).toContainText("No changes drafted");
});

test("a review whose instance someone else destroys names them, and offers a way on", async ({ deck, colleague, machine }) => {
  await deck.drag(deck.tile(0, "2g.20gb at slices 2–3"), 1, 4);
  await deck.button("Review plan").click();
  await expect(deck.button("Destroy 1, create 1 on GPUs 0 and 1")).toBeEnabled();
  const other = await colleague("night-shift", "operator");
  await other.tile(0, "2g.20gb at slices 2–3").press("Delete");
  await other.apply("Destroy 1 on GPU 0");

  await expect(deck.review).toContainText("night-shift has applied another change: Destroy 1 on GPU 0.");
  await expect(deck.page.getByText("2g.20gb at slices 2–3 has been destroyed since this edit was made.")).toBeAttached();
  await deck.button("Discard the edits").click();
  await expect(deck.draft).toContainText("No changes drafted");
  expect(machine.layout(1)).toBe("1g.10gb@2! 1g.10gb@6!");
});

test("a move whose destination fails keeps the instance, and says so", async ({ deck, machine }) => {
  machine.sim("fail", 999);
  await deck.drag(deck.tile(0, "2g.20gb at slices 2–3"), 1, 4);
  await deck.beginApplying("Destroy 1, create 1 on GPUs 0 and 1");
  await expect(deck.review).toContainText("The instance that was to move is still on GPU 0.");
  expect(machine.calls().filter(({ gpu }) => gpu === 0)).toEqual([]);
});

test("a draft belongs to the user who made it", async ({ tab, machine, page }) => {
  await machine.start("serve");
  for (const name of ["ana", "bo"]) machine.addUser(name, "admin");
  await page.goto(machine.origin);
  await tab.signIn("ana", PASSWORD);
  await tab.drag(tab.profile("2g.20gb"), 1, 0);
  await expect(tab.draft).toContainText("1 change on GPU 1");
  tab.expectFailedRequests(/401/);

  await tab.button("Sign out").click();
  await tab.signIn("bo", PASSWORD);
  await expect(tab.draft).toContainText("No changes drafted");
  await tab.button("Sign out").click();
  await tab.signIn("ana", PASSWORD);
  await expect(tab.draft).toContainText("1 change on GPU 1");
});

test.describe("with idle instances", () => {
  test.use({ gpus: "h100: 2g.20gb@0 3g.40gb@4; a30: 2g.12gb@0" });

  test("keeping MIG on takes the destructions out of the draft too", async ({ deck }) => {
    await deck.button(/^GPU 0 H100/).click();
    await deck.button("Turn MIG off").click();
    await expect(deck.draft).toContainText("3 changes on GPU 0");
    await deck.button("Keep MIG on").click();
    await expect(deck.draft).toContainText("No changes drafted");
  });

  test("only a GPU that is reset for a mode change gets that warning", async ({ deck }) => {
    for (const gpu of [/^GPU 0 H100/, /^GPU 1 A30/]) {
      await deck.button(gpu).click();
      await deck.button("Turn MIG off").click();
    }
    await deck.button("Review plan").click();
    await expect(deck.review).toContainText("Changing the MIG mode resets GPU 1.");
    await expect(deck.review).not.toContainText("resets GPU 0");
  });
});
