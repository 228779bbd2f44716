// The machine, other people and the daemon don't wait for a review.
import { expect, test } from "../support/test";

const REPLACE = "Destroy 1, create 1 on GPU 0";
const UNCHANGED = "2g.20gb@0! 2g.20gb@2 3g.40gb@4!";

test("an instance that turns busy during the review disables Apply", async ({ deck, machine }) => {
  await deck.drag(deck.profile("1g.20gb"), 0, 2);
  await deck.drag(deck.profile("1g.10gb"), 1, 0);
  await deck.button("Review plan").click();
  const apply = deck.button("Destroy 1, create 2 on GPUs 0 and 1");
  await expect(apply).toBeEnabled();
  machine.sim("run", 0, 2, "--command", "latecomer");
  await expect(deck.review.getByRole("alert")).toContainText("GPU 0: 2g.20gb at slices 2–3 is busy with latecomer");
  await expect(apply).toBeDisabled();
  await apply.press("Enter");
  await deck.expectAccessible();

  await deck.button("Plan again").click();
  await expect(deck.review).toContainText("Left out: Place 1g.20gb at slices 2–3 on GPU 0");
  await deck.button("Create 1 on GPU 1").click();
  await expect(deck.review).toHaveAccessibleName("Applied and verified");
  await deck.button("Close").click();
  await expect(deck.draft).toContainText("Conflict: Place 1g.20gb");
  expect(machine.calls().filter(({ gpu }) => gpu === 0)).toEqual([]);
  await deck.button("Discard the edit").click();
  await expect(deck.draft).not.toContainText("Conflict");
});

test("one that turns busy after Apply was pressed is caught by the daemon", async ({ deck, machine, page }) => {
  deck.expectFailedRequests(/409/);
  await page.route("**/apply", async (route) => {
    machine.sim("run", 0, 2, "--command", "latecomer");
    await route.continue();
  });
  await deck.drag(deck.profile("1g.20gb"), 0, 2);
  await deck.beginApplying(REPLACE);
  await expect.poll(async () => (await page.request.get(`${machine.origin}/api/v1/audit`)).text()).toContain('"outcome":"refused"');
  await expect(deck.review.getByRole("alert")).toContainText("is busy with latecomer");
  expect(machine.calls()).toEqual([]);
  await page.goto(`${machine.origin}/audit`);
  await expect(deck.entries.filter({ hasText: REPLACE })).toContainText("Refused");
});

test("a step that fails is undone, and the draft is kept for another try", async ({ deck, machine }) => {
  machine.sim("fail", 999, "--after", 2);
  await deck.drag(deck.profile("1g.10gb"), 0, 2);
  await deck.drag(deck.profile("1g.10gb"), 0, 3);
  await deck.beginApplying("Destroy 1, create 2 on GPU 0");
  await expect(deck.review).toHaveAccessibleName("The change failed and was undone");
  await expect(deck.review.getByRole("listitem")).toHaveText([/undone/, /failed/, /not tried/]);
  expect(machine.layout(0)).toBe(UNCHANGED);
  await deck.expectAccessible();
  await deck.button("Plan again").click();
  await deck.button("Destroy 1, create 2 on GPU 0").click();
  await expect(deck.review).toHaveAccessibleName("Applied and verified");
});

test("two browsers see each other's change, and the overtaken plan can't be applied", async ({ deck, machine, colleague }) => {
  const other = await colleague("night-shift", "operator");
  await deck.drag(deck.profile("2g.20gb"), 1, 0);
  await deck.button("Review plan").click();
  await expect(deck.button("Create 1 on GPU 1")).toBeEnabled();

  machine.sim("stall");
  await other.drag(other.profile("2g.20gb"), 1, 4);
  await other.beginApplying("Create 1 on GPU 1");
  await expect(deck.page.getByText("night-shift is applying: step 1 of 1")).toBeVisible();
  await expect.poll(() => machine.isStalled()).toBe(true);
  await other.page.reload();
  await expect(other.review).toHaveAccessibleName("Applying…");
  machine.sim("go");
  await expect(other.review).toHaveAccessibleName("Applied and verified");

  await expect(deck.review.getByRole("alert")).toContainText("GPU 1 has changed since this plan was made.");
  await expect(deck.review.getByRole("alert")).toContainText("night-shift has applied another change: Create 1 on GPU 1.");
  await expect(deck.button("Create 1 on GPU 1")).toBeDisabled();
  await deck.button("Plan again").click();
  await deck.button("Create 1 on GPU 1").click();
  await expect(deck.review).toHaveAccessibleName("Applied and verified");
  await other.button("Close").click();
  await expect(other.tile(1, "2g.20gb at slices 0–1, idle")).toBeVisible();
  expect(machine.layout(1)).toBe("2g.20gb@0 1g.10gb@2! 2g.20gb@4 1g.10gb@6!");
});

test("across a restart of the daemon the picture, the draft and the sign-in stay", async ({ deck, machine, page }) => {
  deck.expectFailedRequests(/ERR_CONNECTION_(REFUSED|RESET)/);
  await deck.drag(deck.profile("1g.20gb"), 0, 2);
  await machine.stop();
  await expect(deck.connection).toHaveText("Disconnected");
  await expect(page.getByRole("banner")).toContainText(/The data on this page is \d+ s old/);
  await expect(deck.tile(0, "3g.40gb at slices 4–7, busy")).toBeVisible();
  await expect(deck.button("Review plan")).toBeDisabled();
  await deck.expectAccessible();

  machine.sim("stop", 0, 4);
  await machine.start("serve");
  await expect(deck.tile(0, "3g.40gb at slices 4–7, idle")).toBeVisible();
  await deck.apply(REPLACE);
  expect(machine.layout(0)).toBe("2g.20gb@0! 1g.20gb@2 3g.40gb@4");
});

test("a daemon that is killed in mid-change undoes it at its next start, and the page tells", async ({ deck, machine }) => {
  deck.expectFailedRequests(/ERR_CONNECTION_(REFUSED|RESET)/);
  machine.sim("stall", "--after", 2);
  await deck.drag(deck.profile("1g.20gb"), 0, 2);
  await deck.beginApplying(REPLACE);
  await expect(deck.review.getByRole("listitem")).toHaveText([/done/, /running/]);
  await expect.poll(() => machine.isStalled()).toBe(true);
  await machine.stop("SIGKILL");
  await expect(deck.review).toContainText("The page is not live");
  await machine.start("serve");
  machine.sim("go");
  await expect(deck.review).toHaveAccessibleName("The change failed and was undone");
  await expect(deck.review).toContainText("migdeck stopped in the middle of this change.");
  expect(machine.layout(0)).toBe(UNCHANGED);
});

test("a daemon that goes silent is stale, not live", async ({ deck, machine }) => {
  machine.signal("SIGSTOP");
  await expect(deck.connection).toHaveText("Stale");
  machine.signal("SIGCONT");
  await expect(deck.connection).toHaveText("Live");
});

test("a daemon with another page asks for a reload", async ({ deck, page }) => {
  await page.routeWebSocket("**/stream", (socket) => {
    socket.connectToServer().onMessage((message) => socket.send(String(message).replace('"build":"', '"build":"newer-')));
  });
  await page.reload();
  await expect(deck.connection).toHaveText("New version");
  await expect(deck.button("Reload")).toBeVisible();
});
