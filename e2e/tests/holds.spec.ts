// Pins, outside changes, pending modes, Xid errors and pausing, as the page shows them.
import { expect, test } from "../support/test";

test("a pin with a note reserves an instance until it is taken off", async ({ deck, machine, page }) => {
  await deck.tile(0, "2g.20gb at slices 2–3").click();
  await page.getByLabel("Note for a pin").fill("Friday's demo");
  await deck.button("Pin").click();
  await expect(deck.tile(0, "2g.20gb at slices 2–3, reserved")).toContainText("Friday's demo");
  await deck.drag(deck.profile("1g.10gb"), 0, 2);
  await expect(deck.draft.getByRole("alert")).toContainText("is reserved by admin's pin: Friday's demo");
  await deck.expectAccessible();
  await deck.button("Unpin").click();
  await expect(deck.tile(0, "2g.20gb at slices 2–3, idle")).toBeVisible();
  expect(machine.calls()).toEqual([]);
});

test("an outside change is shown and recorded, and can be returned from or adopted", async ({ deck, machine, page }) => {
  machine.sim("destroy", 0, 2);
  machine.sim("create", 0, "1g.10gb@3");
  await expect(deck.tile(0, "1g.10gb at slice 3")).toBeVisible();
  await expect(deck.gpu(0)).toContainText("This GPU was changed outside migdeck.");
  await deck.expectAccessible();
  await deck.button("Revert").click();
  await deck.apply("Destroy 1, create 1 on GPU 0");
  expect(machine.layout(0)).toBe("2g.20gb@0! 2g.20gb@2 3g.40gb@4!");
  await expect(deck.gpu(0)).not.toContainText("outside migdeck");

  machine.sim("create", 1, "2g.20gb@4");
  await deck.gpu(1).getByRole("button", { name: "Adopt" }).click();
  await expect(deck.gpu(1)).not.toContainText("outside migdeck");
  await page.getByRole("link", { name: "Audit log", exact: true }).click();
  const entry = deck.entries.filter({ hasText: "GPU 1 was changed outside migdeck" });
  await entry.getByRole("button").click();
  await expect(entry.getByRole("img", { name: "After: MIG on, 1g.10gb@2 2g.20gb@4 1g.10gb@6" })).toBeVisible();
  await expect(page.getByRole("main")).toContainText("Adopted GPU 1");
});

test("restoring can be turned off for one GPU, and the others come back after a reboot", async ({ deck, machine }) => {
  await deck.button(/^GPU 1 /).click();
  await deck.button("Don't restore after a reboot").click();
  await expect(deck.inspector).toContainText("After a rebootleft empty");
  machine.sim("reboot");
  await expect(deck.gpu(1)).toContainText("This GPU differs from the layout that was last applied.");
  await expect(deck.tile(0, "3g.40gb at slices 4–7, idle")).toBeVisible();
  await expect.poll(() => [machine.layout(0), machine.layout(1)]).toEqual(["2g.20gb@0 2g.20gb@2 3g.40gb@4", "off"]);
});

test("who is in a mode change's way is named, and a pending mode can be cancelled", async ({ deck, machine }) => {
  machine.sim("run", 2, "--kind", "attached", "--command", "nv-hostengine");
  await deck.button("GPU 2 A30").click();
  await deck.button("Turn MIG on").click();
  await deck.button("Review plan").click();
  await expect(deck.review).toContainText(/held open by nv-hostengine.*systemctl stop nvidia-dcgm/);

  machine.sim("stop", 2);
  machine.sim("set", "--no-reset", "true");
  await deck.button("Enable MIG on GPU 2").click();
  await expect(deck.review).toContainText("MIG on is pending, and needs a reboot.");
  await expect(deck.review).toHaveAccessibleName("The new MIG mode is pending");
  await expect(deck.review).not.toContainText(/failed|partial/i);
  await deck.button("Close").click();
  await expect(deck.gpu(2)).toContainText("MIG off (on is pending)");
  await deck.button("Cancel the mode change").click();
  await deck.apply("Cancel the pending mode on GPU 2");
  expect(machine.layout(2)).toBe("off");
});

test("an Xid error shows on its instance, and a pause on the whole page", async ({ deck, machine, page }) => {
  machine.sim("xid", 0, 94, 4);
  await expect(deck.gpu(0)).toContainText("Xid 94 (contained memory error) in 3g.40gb at slices 4–7");
  await expect(deck.tile(0, "3g.40gb")).toContainText("Xid");
  machine.migdeck("pause");
  await expect(page.getByRole("main")).toContainText("migdeck is paused");
  await deck.expectAccessible();
  machine.migdeck("resume");
  await expect(page.getByRole("main")).not.toContainText(/paused/i);
});
