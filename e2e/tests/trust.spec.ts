// Read-only GPUs, cordons, Xid errors, and the ids that nvidia-smi shows.
import { expect, test } from "../support/test";

test.use({ gpus: "h100: 3g.40gb@4[2!,1]; h100: 3g.40gb@4!" });

test("a GPU that --manage leaves out says so, and its plan can't be applied", async ({ tab, machine }) => {
  await machine.start("serve", "--manage", "1");
  await tab.open(machine.link ?? "");
  await expect(tab.gpu(0)).toContainText("Read-only");
  await expect(tab.gpu(1)).not.toContainText("Read-only");

  await tab.drag(tab.profile("1g.10gb"), 1, 0);
  await tab.apply("Create 1 on GPU 1");
  await tab.drag(tab.profile("1g.10gb"), 0, 0);
  await tab.button("Review plan").click();
  await expect(tab.review).toContainText("GPU 0 is read-only, because --manage does not name it.");
  await expect(tab.button("Create 1 on GPU 0")).toBeDisabled();
  expect(machine.calls().map(({ gpu }) => gpu)).toEqual([1, 1]);
});

test.describe("with MIG off", () => {
  test.use({ gpus: "a30: off; a30: off" });

  test("the inspector won't turn MIG on for a GPU that --manage leaves out", async ({ tab, machine }) => {
    await machine.start("serve", "--manage", "1");
    await tab.open(machine.link ?? "");
    await tab.gpu(0).getByRole("button", { name: /^GPU 0/ }).click();
    await expect(tab.button("Turn MIG on")).toBeDisabled();
    await tab.button("Turn MIG on").press("Enter");
    await expect(tab.draft.getByRole("alert")).toContainText("GPU 0 is read-only, because --manage does not name it.");
    await expect(tab.draft).toContainText("No changes drafted");

    await tab.gpu(1).getByRole("button", { name: /^GPU 1/ }).click();
    await tab.button("Turn MIG on").click();
    await expect(tab.draft).toContainText("1 change on GPU 1");
  });

  test("the inspector won't turn MIG on under --read-only", async ({ tab, machine }) => {
    await machine.start("serve", "--read-only");
    await tab.open(machine.link ?? "");
    await tab.gpu(0).getByRole("button", { name: /^GPU 0/ }).click();
    await expect(tab.button("Turn MIG on")).toBeDisabled();
    await expect(tab.button("Turn MIG on")).toHaveAccessibleDescription(/migdeck is read-only/);
  });
});

test("an operator cordons a GPU and lifts the cordon, which a member can't", async ({ deck, machine, colleague }) => {
  await deck.gpu(0).getByRole("button", { name: /^GPU 0/ }).click();
  await deck.inspector.getByLabel("Reason for a cordon").fill("Fan <b>rattles</b>");
  await deck.button("Cordon").click();
  await expect(deck.gpu(0)).toContainText("Cordoned by admin: Fan <b>rattles</b>.");
  expect(machine.migdeck("status")).toContain("Cordoned by admin");
  await deck.expectAccessible();

  const member = await colleague("student", "member");
  await member.goTo("GPUs");
  await expect(member.gpu(0)).toContainText("Cordoned by admin");
  await expect(member.button("Uncordon")).toHaveCount(0);
  await deck.gpu(0).getByRole("button", { name: "Uncordon" }).click();
  await expect(member.gpu(0)).not.toContainText("Cordoned");
  await expect(deck.inspector.getByLabel("Reason for a cordon")).toHaveValue("");
});

test("an Xid that needs a reset cordons its GPU, and is in the audit log with its recovery", async ({ deck, machine }) => {
  machine.sim("xid", 1, 48);
  await expect(deck.gpu(1)).toContainText("Cordoned by migdeck: Xid 48 (double-bit ECC error).");
  await expect(deck.tile(1, "3g.40gb at slices 4–7, busy")).toBeVisible();
  await deck.goTo("Audit log");
  const entry = deck.entries.filter({ hasText: "GPU 1 reported Xid 48" });
  await entry.getByText("GPU 1 reported Xid 48").click();
  await expect(entry).toContainText("nvidia-smi -i 1 -r");
});

test("the inspector has the ids that nvidia-smi shows", async ({ deck }) => {
  await deck.tile(0, "3g.40gb").click();
  await expect(deck.inspector).toContainText(/Profile id\s*9\s*GPU instance \(GI\) id\s*2\s*Compute instance \(CI\) id\s*0, 1/);
  await deck.gpu(1).getByRole("button", { name: /^GPU 1/ }).click();
  await expect(deck.inspector).toContainText(/PCI bus id\s*00000000:11:00\.0/);
});
