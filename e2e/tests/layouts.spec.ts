import { readFileSync } from "node:fs";

import type { Deck } from "../support/deck";
import { expect, test } from "../support/test";

test.use({ gpus: "h100: 2g.20gb@0! 2g.20gb@2 3g.40gb@4; h100: 1g.10gb@2! 1g.10gb@6!; h100: 7g.80gb@0; a30: off" });

async function confirm(deck: Deck, action: string): Promise<void> {
  await deck.button(action).click();
  await expect(deck.review).toHaveAccessibleName("Applied, and read back");
  await deck.page.keyboard.press("Escape");
}

test("a generated preset goes to the chosen GPUs, after each has shown its plan or its blocker", async ({ deck, machine, page }) => {
  await deck.goTo("Layouts");
  const preset = page.getByRole("article", { name: "all-balanced" });
  await expect(preset.getByRole("img", { name: "GPUs 0, 1 and 2 · H100 80GB HBM3: MIG on, 1g.10gb@0 1g.10gb@1 2g.20gb@2 3g.40gb@4" })).toBeVisible();
  await expect(preset.getByRole("img", { name: /^GPU 3 · A30/ })).toBeVisible();
  await deck.expectAccessible();
  await preset.getByRole("link", { name: "Apply…" }).click();

  const row = (gpu: number) => page.getByRole("group", { name: `GPU ${gpu}` });
  await expect(row(0)).toContainText("Destroy 1, create 2 on GPU 0");
  await expect(row(3)).toContainText("Enable MIG, create 3 on GPU 3");
  await expect(deck.button("Review these changes")).toBeDisabled();
  await deck.button("Choose all that can change").click();
  await expect(row(1)).toContainText("1g.10gb at slice 6 is busy");
  await expect(row(2).getByRole("checkbox")).toBeChecked();
  machine.sim("run", 2, 0);
  await expect(row(2)).toContainText("7g.80gb at slices 0–7 is busy");
  await expect(row(2).getByRole("checkbox")).not.toBeChecked();
  await deck.expectAccessible();
  expect(machine.calls()).toEqual([]);

  await deck.button("Review these changes").click();
  await confirm(deck, "Enable MIG, destroy 1, create 5 on GPUs 0 and 3");
  await expect(row(0)).toContainText("It has this layout");
  await expect(deck.draft).toBeHidden();
  expect([0, 1, 3].map((gpu) => machine.layout(gpu))).toEqual(["2g.20gb@0! 1g.10gb@2 1g.10gb@3 3g.40gb@4", "1g.10gb@2! 1g.10gb@6!", "1g.6gb@0 1g.6gb@1 2g.12gb@2"]);
});

test("the layout and the draft are saved, exported, imported and removed", async ({ deck, machine, page }) => {
  deck.expectFailedRequests(/400|409/);
  await deck.drag(deck.profile("2g.20gb"), 1, 0);
  await deck.goTo("Layouts");
  const save = async (source: string, name: string): Promise<void> => {
    await page.getByLabel("Save", { exact: true }).selectOption(source);
    await page.getByLabel("Under the name").fill(name);
    await deck.button("Save the preset").click();
  };
  await save("All GPUs as they are", "week day");
  const saved = page.getByRole("article", { name: "week day" });
  await expect(saved.getByRole("img")).toHaveCount(4);
  const download = page.waitForEvent("download");
  await saved.getByRole("link", { name: "Export" }).click();
  const file = await (await download).path();
  expect(machine.migdeck("assert", "-f", file, "-c", "week day")).toBe("Selected MIG configuration currently applied");

  await save("GPU 1 as drafted", "week day");
  await deck.button("Replace it").click();
  await expect(saved.getByRole("img").first()).toHaveAccessibleName(/^GPUs 0, 1 and 2 .* 2g.20gb@0 1g.10gb@2 1g.10gb@6$/);
  await deck.button("Remove week day").click();
  await deck.button("Remove week day for good").click();
  await expect(saved).toBeHidden();

  const upload = (text: string) => page.getByLabel("Import YAML").setInputFiles({ name: "site.yaml", mimeType: "text/plain", buffer: Buffer.from(`\ufeff${text}`, "utf16le") });
  await upload(readFileSync(file, "utf8").replace("mig-enabled", "mig_enabled"));
  await expect(page.getByRole("alert")).toContainText("site.yaml, line 6: mig_enabled is not a known key.Did you mean mig-enabled?");
  await upload(readFileSync(file, "utf8"));
  await expect(saved.getByRole("img")).toHaveCount(4);
});

test("one GPU's layout is copied to the others", async ({ deck, machine, page }) => {
  await page.goto(`${machine.origin}/layouts?view=copy`);
  await expect(page.getByRole("group", { name: "GPU 1" })).toContainText("is busy");
  await expect(page.getByRole("group", { name: "GPU 3" })).toContainText("This GPU has no profile");
  await page.getByRole("checkbox", { name: /^GPU 2/ }).check();
  await deck.button("Review these changes").click();
  await confirm(deck, "Destroy 1, create 3 on GPU 2");
  expect(machine.layout(2)).toBe("2g.20gb@0 2g.20gb@2 3g.40gb@4");
});

test("the gallery follows the holds, and a layout from it runs the configured hooks", async ({ tab, machine, page }) => {
  const log = machine.file("ran", "");
  const hooks = { hooks: { "apply-exit": [{ command: "sh", args: ["-c", `echo $MIGDECK_CHANNEL $MIGDECK_OUTCOME > ${log}; exit 1`] }] } };
  await machine.start("serve", "--hooks", machine.file("hooks.yaml", JSON.stringify(hooks)));
  await tab.open(machine.link ?? "");
  await tab.goTo("Layouts");
  await page.getByRole("link", { name: "Gallery" }).click();
  const layouts = page.getByRole("list", { name: "Full layouts" }).getByRole("listitem");
  await expect(layouts.first()).toContainText("It has this layout");
  machine.sim("run", 0, 4);
  await expect(page.getByRole("heading", { name: "3 full layouts around 2 held instances" })).toBeVisible();
  await page.getByLabel("With variants").check();
  await expect(layouts).toHaveCount(5);
  await layouts.filter({ has: page.getByRole("img", { name: /1g.20gb@2/ }) }).getByRole("button", { name: "Review" }).click();
  await tab.button("Destroy 1, create 1 on GPU 0").click();
  await expect(tab.review).toContainText("The apply-exit hook sh failed");
  expect([machine.layout(0), readFileSync(log, "utf8")]).toEqual(["2g.20gb@0! 1g.20gb@2 3g.40gb@4!", "page applied\n"]);
});

test("the inspector has a ready line for each consumer", async ({ deck, machine }) => {
  await deck.tile(0, "3g.40gb").click();
  await deck.inspector.getByText("Lines to use it").click();
  const uuid = (await deck.inspector.getByText(/^MIG-/).textContent()) ?? "";
  expect(machine.migdeck("status")).toContain(uuid);
  for (const line of [`CUDA_VISIBLE_DEVICES=${uuid}`, `docker run --gpus device=${uuid}`, "{limits: {nvidia.com/mig-3g.40gb: 1}}", "Gres=gpu:1g.10gb:2,gpu:2g.20gb:2,gpu:3g.40gb:1,gpu:7g.80gb:1,gpu:nvidia_a30:1"]) {
    await expect(deck.inspector.getByText(line)).toBeVisible();
  }
});
