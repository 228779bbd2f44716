import { expect, test } from "../support/test";

test("links and the browser's history change the page without a reload, and keep the draft", async ({ deck, machine, page }) => {
  const current = page.getByRole("navigation", { name: "Pages" }).locator("[aria-current=page]");
  let loads = 0;
  page.on("load", () => (loads += 1));
  await deck.drag(deck.profile("1g.20gb"), 0, 2);
  for (const tab of ["Layouts", "Layouts", "Settings"]) await deck.goTo(tab);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Settings");
  await page.goBack();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Layouts");
  await page.goBack();
  await expect(deck.draft).toContainText("2 changes on GPU 0");
  await deck.button("Review plan").click();
  await expect(deck.review).toBeVisible();
  await page.goForward();
  await expect(deck.review).toBeHidden();
  await expect(current).toHaveText("Layouts");

  const [other] = await Promise.all([page.context().waitForEvent("page"), page.getByRole("link", { name: "Timeline" }).click({ modifiers: ["ControlOrMeta"] })]);
  await expect(other).toHaveURL(`${machine.origin}/timeline`);
  await expect(current).toHaveText("Layouts");
  expect(loads).toBe(0);
  await page.goto(`${machine.origin}/settings/`);
  await expect(current).toHaveText("Settings");
});

test("the address follows a link that is clicked after going back and forward", async ({ deck, machine, page }) => {
  const heading = page.getByRole("heading", { level: 1 });
  for (const tab of ["Layouts", "Settings"]) {
    await deck.goTo(tab);
    await expect(heading).toHaveText(tab);
  }
  await page.goBack();
  await expect(heading).toHaveText("Layouts");
  await page.goForward();
  await expect(heading).toHaveText("Settings");
  await deck.goTo("Layouts");
  await expect(page).toHaveURL(`${machine.origin}/layouts`);
});

test("a filter with a percent sign survives a reload", async ({ deck, page }) => {
  const text = page.getByLabel("Text");
  await deck.goTo("Audit log");
  await text.fill("50%25 & more");
  await text.press("Enter");
  await expect.poll(() => new URL(page.url()).searchParams.get("text")).toBe("50%25 & more");
  await page.reload();
  await expect(text).toHaveValue("50%25 & more");
});

test("a number that JavaScript can't hold doesn't cost the page", async ({ deck, machine, page }) => {
  const response = await fetch(`${machine.origin}/api/v1/capacity`, {
    method: "POST",
    headers: { "Authorization": `Bearer ${machine.migdeck("token", "create", "script", "--role", "admin")}`, "Content-Type": "application/json" },
    body: '{"kind": "set_quota", "quota": {"subject": {"kind": "user", "name": "boundless"}, "max_mib": 18446744073709551615}}',
  });
  expect(response.ok, await response.text()).toBe(true);
  await deck.goTo("Leases");
  await page.getByRole("link", { name: "Sharing and limits" }).click();
  await expect(deck.section("Quotas")).toContainText("boundless");
});
