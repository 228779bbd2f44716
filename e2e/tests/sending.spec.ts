import type { Page } from "@playwright/test";

import { PASSWORD } from "../support/machine";
import { expect, test } from "../support/test";

/** Collects the route of each POST that the page sends from now on. */
function recordPosts(page: Page): string[] {
  const routes: string[] = [];
  page.on("request", (request) => {
    if (request.method() === "POST") routes.push(request.url().replace(/.*\/api\/v1\//, ""));
  });
  return routes;
}

test("a double-click sends each form and button once, and confirms nothing", async ({ tab, machine, page }) => {
  const result = page.getByRole("status", { name: "Result" });
  await machine.start("serve");
  machine.addUser("ana", "admin");
  await page.goto(`${machine.origin}/settings`);
  await tab.signIn("ana", PASSWORD);
  await expect(tab.connection).toHaveText("Live");
  const posts = recordPosts(page);

  await page.getByLabel("Current password").fill(PASSWORD);
  await page.getByLabel("New password").fill("another long password");
  await tab.button("Change my password").dblclick();
  await expect(result).toContainText("Changed your password");
  await page.getByLabel("New user's name").fill("bo");
  await page.getByLabel("New user's password").fill(PASSWORD);
  await tab.button("Add user").dblclick();
  await expect(result).toContainText("Added the user bo");
  await page.getByLabel("New token's name").fill("wallboard");
  await tab.button("Create token").dblclick();
  await expect(result).toContainText("Created the token wallboard");
  await tab.button("Revoke wallboard").dblclick();
  await expect(tab.button("Yes, revoke wallboard")).toBeVisible();

  await tab.goTo("GPUs");
  machine.sim("create", 1, "2g.20gb@4");
  await tab.button("Adopt").dblclick();
  await expect(tab.button("Adopt")).toBeHidden();
  expect(posts).toEqual(["session/password", "access", "access", "actions"]);
});

test("a form is disabled until its answer has come", async ({ deck, page }) => {
  let letThrough = (): void => {};
  const gate = new Promise<void>((resolve) => (letThrough = resolve));
  await deck.goTo("Settings");
  const name = page.getByLabel("New token's name");
  await name.fill("wallboard");
  await page.route("**/api/v1/access", (route) => gate.then(() => route.continue()));
  const posts = recordPosts(page);
  await name.press("Enter");
  await expect(deck.button("Create token")).toBeDisabled();
  await name.press("Enter");
  letThrough();
  await expect(deck.button("Revoke wallboard")).toBeVisible();
  await expect(deck.button("Create token")).toBeEnabled();
  expect(posts).toEqual(["access"]);
});
