import { expect, test } from "../support/test";

test("the demo lets anyone enter as admin, says that it is simulated, and applies a change", async ({ tab, machine, page }) => {
  const hosts = new Set<string>();
  page.on("request", (request) => hosts.add(new URL(request.url()).origin));
  await machine.start("demo", "--calm");
  await page.goto(machine.origin);
  await expect(tab.button("Enter as admin")).toBeVisible();
  await tab.expectAccessible();
  await tab.button("Enter as admin").click();
  await expect(page.getByRole("banner")).toContainText("Simulated");
  await expect(tab.gpu(4)).toContainText("MIG is off.");
  await expect(tab.tile(2, "4g.40gb")).toContainText("3 compute instances");
  await tab.drag(tab.profile("2g.20gb"), 1, 0);
  await tab.apply("Create 1 on GPU 1");
  expect(machine.layout(1)).toBe("2g.20gb@0 1g.10gb@2! 1g.10gb@6!");
  expect([...hosts]).toEqual([machine.origin]);
});

test("a link works once, and a real daemon has no way in without one", async ({ deck, machine, page }) => {
  deck.expectFailedRequests(/401/);
  await deck.button("Sign out").click();
  await expect(page.getByRole("heading", { name: "Sign in" })).toBeVisible();
  await page.goto(machine.link ?? "");
  await expect(page.getByRole("alert")).toContainText("That link has been used");
  await expect(deck.button("Enter as admin")).toBeHidden();
  await page.getByLabel("Token").fill("mdk_wrong");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("This token is unknown");
  await deck.open(machine.migdeck("login-link"));
});

test("a viewer sees no command line and no editing tools, and is signed out with the token", async ({ deck, machine, colleague }) => {
  const viewer = await colleague("wallboard", "viewer");
  for (const who of [deck, viewer]) await who.tile(0, "3g.40gb").click();
  await expect(deck.inspector).toContainText("--api-key");
  await expect(viewer.inspector.getByRole("listitem")).toContainText("python3");
  await expect(viewer.inspector).not.toContainText("--api-key");
  await viewer.tile(0, "2g.20gb at slices 2–3").press("Delete");
  await expect(viewer.tile(0, "2g.20gb at slices 2–3, idle")).toBeVisible();
  for (const tool of [viewer.profile("2g.20gb"), viewer.draft, viewer.button("Destroy"), viewer.button("Pin")]) await expect(tool).toHaveCount(0);
  viewer.expectFailedRequests(/401/);
  machine.migdeck("token", "revoke", "wallboard");
  await expect(viewer.connection).toHaveText("Signed out");
});

test("read-only shows the plan and won't apply it", async ({ tab, machine }) => {
  await machine.start("serve", "--read-only");
  await tab.open(machine.link ?? "");
  await tab.drag(tab.profile("2g.20gb"), 1, 0);
  await tab.button("Review plan").click();
  await expect(tab.review.getByRole("alert")).toContainText("migdeck is read-only");
  await expect(tab.button("Create 1 on GPU 1")).toBeDisabled();
});
