import { expect, test } from "../support/test";

test.describe("with no GPU", () => {
  test.use({ gpus: "" });

  test("no GPU and no driver each have their cause and next step", async ({ deck, machine, page }) => {
    await expect(page.getByRole("main")).toContainText(/it sees no GPU.*lspci/);
    machine.sim("set", "--driver", "not-loaded");
    await expect(page.getByRole("main")).toContainText(/kernel driver is not loaded.*modprobe nvidia/);
    await expect(deck.connection).toHaveText("Live");
  });
});

test.describe("with GPUs that can't be partitioned now", () => {
  test.use({ gpus: "t4: off!; h200: off!; h200: 3g.71gb@4" });

  test("no MIG, MIG off under a job, no privilege and a lost GPU each say so", async ({ deck, machine, page }) => {
    await expect(deck.gpu(0)).toContainText(/The Tesla T4 does not support MIG.*python3 train.py/);
    await deck.drag(deck.profile("1g.18gb"), 1, 0);
    await expect(deck.draft.getByRole("alert")).toContainText("The whole GPU is busy with python3");

    machine.sim("break", 2, 15);
    await expect(deck.gpu(2)).toContainText(/fallen off the bus.*last read \d+ s ago/);
    await expect(deck.tile(2, "3g.71gb")).toBeVisible();
    await expect(deck.section("Processes")).toContainText("The list may be incomplete for GPU 2.");
    await deck.expectAccessible();
    machine.sim("break", 2);
    machine.sim("set", "--privilege", "none");
    await expect(deck.gpu(2)).toContainText(/lacks the privilege for listing instances.*Run it as root/);
    await expect(page.getByRole("main")).toContainText("lacks the privilege for changing MIG");
    expect(machine.calls()).toEqual([]);
  });
});
