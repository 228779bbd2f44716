import { expect, test } from "../support/test";

test.use({ gpus: "h100: 1g.10gb@0! 1g.10gb@5" });

test("a hint is one click from a draft", async ({ deck, machine }) => {
  await deck.button("1 suggestion").click();
  await expect(deck.section("Suggestions")).toContainText("Moving the idle 1g.10gb at slice 5 would make room for a 3g.40gb");
  await deck.expectAccessible();
  await deck.button("Add to draft").click();
  await deck.apply("Destroy 1, create 1 on GPU 0");
  expect(machine.layout(0)).toBe("1g.10gb@0! 1g.10gb@1");
  await expect(deck.section("Suggestions")).toBeHidden();
});

test("the charts come from the daemon, for an instance and for its GPU", async ({ deck }) => {
  for (const selected of [deck.tile(0, "1g.10gb at slice 0"), deck.button(/^GPU 0/)]) {
    await selected.click();
    await expect(deck.inspector).toContainText(/Memory, peak \d+%/);
    await expect(deck.inspector.getByRole("img", { name: /^The last/ }).locator("path").first()).toHaveAttribute("d", /^M\d+ \d+h1/);
  }
});

test("the page can be installed as an app", async ({ deck, page }) => {
  const session = await deck.page.context().newCDPSession(page);
  expect((await session.send("Page.getAppManifest")).errors).toEqual([]);
  const { installabilityErrors } = await session.send("Page.getInstallabilityErrors");
  expect(installabilityErrors.map(({ errorId }) => errorId).filter((id) => id !== "in-incognito")).toEqual([]);
});
