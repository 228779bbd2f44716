import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { expect, test } from "../support/test";

test("Settings says how to set up notifications, sends a test, and shows each delivery's state", async ({ deck, machine, page, colleague }) => {
  deck.expectFailedRequests(/ERR_CONNECTION|WebSocket/);
  let status = 503;
  const posts: unknown[] = [];
  const receiver = createServer((request, response) => {
    void json(request).then((body) => {
      posts.push(body);
      response.writeHead(status).end();
    });
  });
  await once(receiver.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = receiver.address() as AddressInfo;

  await deck.goTo("Settings");
  const section = deck.section("Notifications");
  await expect(section).toContainText("set webhook in migdeck.toml");
  await expect(deck.button("Send a test")).toBeHidden();

  await machine.stop();
  await machine.start("serve", "--webhook", `http://127.0.0.1:${port}/hooks/hidden-key`);
  await page.reload();
  await expect(section).toContainText("Events go to 127.0.0.1.");
  await deck.button("Send a test").click();
  const row = section.getByRole("row", { name: /This is a test notification/ });
  await expect(row).toContainText("Retrying");
  await expect(row).toContainText("The receiver answered 503");
  status = 200;
  await expect(row).toContainText("Delivered", { timeout: 30_000 });
  expect(posts[0]).toMatchObject({ event: "test" });

  machine.migdeck("gpu", "1", "cordon", "--reason", "<b>=1+1</b>");
  await expect(section.getByRole("row", { name: /Cordoned GPU 1/ })).toContainText("Reason: <b>=1+1</b>");
  await expect(page.getByRole("main")).not.toContainText("hidden-key");

  const operator = await colleague("olga", "operator");
  await operator.goTo("Settings");
  await expect(operator.page.getByRole("main")).toContainText("needs the admin role");
  await expect(operator.section("Notifications")).toBeHidden();
  receiver.close();
});
