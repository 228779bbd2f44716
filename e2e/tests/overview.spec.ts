// The GPUs page answers "who is on my GPUs?".
import { expect, test } from "../support/test";

test("a tile leads with the user, and the search finds a process and its tile", async ({ deck, machine, page }) => {
  machine.sim("run", 0, 2, "--command", "whisper");
  await expect(deck.tile(0, "3g.40gb")).toContainText(/busy,.{0,3}research.*python3 train\.py.*memory \d+%/);
  const rows = deck.section("Processes").locator("tbody tr");
  await expect(rows).toHaveCount(5);
  const pid = (await rows.filter({ hasText: "whisper" }).getByRole("cell").nth(2).textContent()) ?? "";

  await page.keyboard.press("/");
  await page.keyboard.type(pid);
  await expect(rows).toHaveText([/whisper/]);
  await expect(page.locator(".tile[data-found=true]")).toHaveText([/^2g.20gb at slices 2–3/]);
  await deck.expectAccessible();
  await page.reload();
  await expect(page.getByRole("searchbox")).toHaveValue(pid);
  await page.getByRole("searchbox").fill("nobody");
  await expect(deck.section("Processes")).toContainText("No process matches the search.");
});

test("the table of processes sorts by any column, and keeps its order in the address", async ({ deck, page }) => {
  const table = deck.section("Processes");
  const gpus = table.locator("tbody td:nth-child(4)");
  await table.getByRole("button", { name: "GPU" }).click();
  await expect(gpus).toHaveText(["0", "0", "1", "1"]);
  await table.getByRole("button", { name: "GPU" }).click();
  await page.reload();
  await expect(gpus).toHaveText(["1", "1", "0", "0"]);
  await expect(table.getByRole("columnheader", { name: "GPU" })).toHaveAttribute("aria-sort", "descending");
});

test("the strip lists what needs attention, and each item leads to its cause", async ({ deck, machine }) => {
  const strip = deck.section("Needs attention");
  await expect(strip).toContainText(/Nothing needs attention.*Largest that fits now: 2g.20gb on GPU 1/);
  machine.migdeck("request", "--profile", "2g.20gb", "--for", "serving");
  await expect(deck.tile(0, "2g.20gb at slices 2–3, reserved")).toContainText(/serving.*leased until/);
  machine.sim("run", 0, 2);
  machine.sim("create", 1, "1g.10gb@0");
  machine.migdeck("gpu", "2", "cordon", "--reason", "The fan rattles");
  await expect(strip.getByRole("button")).toContainText([
    "GPU 2 is cordoned: The fan rattles",
    "research is running on serving's lease",
    "GPU 1 was changed by another tool",
  ]);
  await strip.getByRole("button", { name: "lease" }).click();
  await expect(deck.tile(0, "2g.20gb at slices 2–3")).toBeFocused();
  await expect(deck.inspector).toContainText("not the lease's owner");
});

test.describe("with eight GPUs", () => {
  test.use({ gpus: Array<string>(8).fill("h100: 2g.20gb@0! 1g.10gb@2! 3g.40gb@4").join(";") });

  test("all fit a 1440 × 900 window, in the page's own fonts", async ({ deck, page }) => {
    const [last, bar] = [await deck.gpu(7).boundingBox(), await deck.draft.boundingBox()];
    expect((last?.y ?? 900) + (last?.height ?? 0)).toBeLessThan(bar?.y ?? 0);
    const loaded = "document.fonts.ready.then((fonts) => [...fonts].filter((font) => font.status === 'loaded').map((font) => font.family))";
    expect(new Set(await page.evaluate<string[]>(loaded))).toEqual(new Set(["Inter", "JetBrains Mono"]));
  });
});
