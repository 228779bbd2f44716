import { Deck } from "../support/deck";
import { PASSWORD } from "../support/machine";
import { expect, test } from "../support/test";

test("an admin adds a user, who changes their password and is signed out by a change of role", async ({ deck, machine, page, browser }) => {
  deck.expectFailedRequests(/400|409/);
  await deck.goTo("Settings");
  await page.getByLabel("New user's name").fill("ana");
  await page.getByLabel("New user's role").selectOption("operator");
  await page.getByLabel("New user's password").fill("short");
  await deck.button("Add the user").click();
  await expect(page.getByRole("alert")).toContainText("The password is too short");
  await page.getByLabel("New user's password").fill(PASSWORD);
  await deck.button("Add the user").click();
  await expect(page.getByLabel("Role of ana")).toHaveValue("operator");

  const ana = new Deck(await browser.newPage());
  await ana.page.goto(`${machine.origin}/settings`);
  await ana.signIn("ana", "a wrong password");
  await expect(ana.page.getByRole("alert")).toContainText("The name or the password is wrong");
  await ana.signIn("ana", PASSWORD);
  await expect(ana.page.getByRole("main")).toContainText("Managing access takes the admin role");
  await ana.page.getByLabel("Current password").fill(PASSWORD);
  await ana.page.getByLabel("New password").fill("another long password");
  await ana.button("Change my password").click();
  await expect(ana.section("Your account")).toContainText("It is changed");
  await ana.expectAccessible();
  await expect(deck.section("Signed in").getByRole("row", { name: /^ana operator a password/ })).toBeVisible();

  await page.getByLabel("Role of ana").selectOption("admin");
  await expect(ana.connection).toHaveText("Signed out");
  await page.getByLabel("Role of ana").selectOption("viewer");
  await expect(page.getByRole("alert")).toContainText("ana is the last user with the admin role");
  await expect(page.getByLabel("Role of ana")).toHaveValue("admin");

  await deck.button("Set a password").click();
  await page.getByLabel("Their new password").fill("a third long password");
  await deck.button("Set it").click();
  await expect(deck.button("Set a password")).toBeVisible();
  await ana.button("Sign in").click();
  await ana.signIn("ana", "a third long password");
  await expect(ana.section("Users")).toBeVisible();
  await deck.button("Sign out ana").click();
  await expect(ana.connection).toHaveText("Signed out");
  await ana.page.close();

  machine.addUser("bo", "admin");
  await deck.button("Remove ana").click();
  await deck.button("Remove ana for good").click();
  await expect(deck.section("Users").getByRole("row")).toHaveText([/Name/, /^bo/]);
});

test("a token is shown once, works, and ends when it is revoked", async ({ deck, machine, page }) => {
  await deck.goTo("Settings");
  await page.getByLabel("New token's name").fill("wallboard");
  await page.getByLabel("It expires").selectOption("never");
  await deck.button("Make the token").click();
  const token = await page.getByText(/^mdk_/).textContent();
  const status = async (): Promise<number> => (await fetch(`${machine.origin}/api/v1/state`, { headers: { authorization: `Bearer ${token}` } })).status;
  expect(await status()).toBe(200);
  await page.reload();
  await expect(deck.section("Tokens").getByRole("row", { name: /^wallboard viewer .* never/ })).toBeVisible();
  await expect(page.getByText(/^mdk_/)).toBeHidden();
  await deck.button("Revoke wallboard").click();
  expect(await status()).toBe(200);
  await deck.button("Revoke wallboard for good").click();
  await expect.poll(status).toBe(401);
});
