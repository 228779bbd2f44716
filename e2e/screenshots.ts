// Pictures of the demo, to look at after changing the page: `./dev screenshots` writes them to e2e/screenshots.
import { join } from "node:path";
import { type Browser, chromium } from "@playwright/test";
import config from "./playwright.config";
import { Deck } from "./support/deck";
import { withFleet } from "./support/fleet";
import { Machine } from "./support/machine";

const SIZES = { wide: { width: 1440, height: 900 }, narrow: { width: 390, height: 844 } };

async function tour(browser: Browser, size: keyof typeof SIZES, colorScheme: "light" | "dark"): Promise<void> {
  const machine = new Machine();
  const page = await browser.newPage({ viewport: SIZES[size], colorScheme });
  const deck = new Deck(page);
  const shoot = (name: string, fullPage = false): Promise<Buffer> => page.screenshot({ fullPage, path: join(import.meta.dirname, `screenshots/${size}-${colorScheme}-${name}.png`) });
  try {
    await machine.start("demo", "--calm");
    await page.goto(machine.origin);
    await deck.button("Enter as admin").waitFor();
    await shoot("sign-in");
    await deck.open(machine.link ?? "");
    await shoot("gpus", true);

    await deck.drag(deck.profile("1g.10gb"), 0, 2);
    await deck.drag(deck.profile("1g.10gb"), 0, 3);
    await deck.tile(0, "3g.40gb").click();
    await page.waitForTimeout(size === "wide" ? 12_000 : 0);
    await shoot("inspector");
    await deck.dragOver(deck.profile("2g.20gb"), 1, 3);
    await shoot("drag");
    await page.keyboard.press("Escape");
    await page.mouse.up();
    await page.keyboard.press("Escape");
    await deck.button("Review plan").click();
    await deck.review.getByLabel("Reason").fill("Two notebooks for the Monday class");
    await shoot("review");
    await deck.button("Destroy 1, create 2 on GPU 0").click();
    await deck.review.getByText("done").first().waitFor();
    await shoot("applying");
    await deck.review.getByRole("link", { name: "Audit entry" }).click();
    await page.getByText("Running at the time").first().waitFor();
    await shoot("audit");

    await deck.goTo("GPUs");
    machine.migdeck("gpu", "0", "pin", "2", "--note", "Monday's class");
    machine.sim("xid", 0, 94, 4);
    machine.sim("create", 1, "2g.20gb@4");
    await deck.button("Adopt").waitFor();
    await deck.tile(0, "1g.10gb at slice 2").click();
    await shoot("notices");

    await deck.inspector.getByText("How to use it").click();
    await deck.inspector.getByText("This node in slurm.conf").scrollIntoViewIfNeeded();
    await shoot("lines");
    await deck.goTo("Layouts");
    await page.getByLabel("Preset name").fill("weekday");
    await deck.button("Save preset").click();
    await deck.button("Remove weekday").waitFor();
    await shoot("presets", true);
    await page.getByRole("article", { name: "all-balanced" }).getByRole("link", { name: "Apply…" }).click();
    await deck.button("Select all available GPUs").click();
    await shoot("targets", true);
    await page.getByRole("link", { name: "Gallery" }).click();
    await page.getByLabel("GPU", { exact: true }).selectOption({ index: 1 });
    await shoot("gallery");

    machine.migdeck("gpu", "1", "on-demand", "on");
    machine.migdeck("gpu", "0", "share", "time-slicing", "--seats", "4", "--slice", "3");
    machine.migdeck("request", "--memory", "4G", "--way", "time-slicing", "--for", "research,students");
    machine.migdeck("quota", "--group", "lab", "--share", "40G", "--max", "160G");
    machine.probe("--gemm", "512", "--gemv", "2048", "--run-ms", "20");
    await deck.goTo("GPUs");
    await deck.tile(0, "3g.40gb").click();
    await deck.button("Destroy when idle…").click();
    await shoot("when-idle");
    await deck.button("Queue this change").click();
    await deck.tile(0, "3g.40gb").getByText("queued").waitFor();
    await deck.goTo("Leases");
    await page.getByLabel("Memory or profile").fill("70G");
    await deck.button("Request lease").click();
    await deck.section("Waiting requests").waitFor();
    await shoot("leases", true);
    machine.migdeck("request", "--profile", "1g.10gb", "--for", "admin", "--from", "tomorrow 14:00", "--until", "4h", "--repeat", "daily");
    await page.getByRole("link", { name: "My leases" }).click();
    await deck.section("My bookings").waitFor();
    await shoot("my-leases", true);
    await page.getByRole("link", { name: "Calendar" }).click();
    await deck.section("Calendar").waitFor();
    await shoot("calendar", true);
    await page.getByRole("link", { name: "Sharing and limits" }).click();
    await shoot("sharing", true);
    await page.getByRole("link", { name: "Probes" }).click();
    await page.getByRole("figure").first().waitFor();
    await shoot("probes", true);
    machine.addUser("ana", "operator");
    machine.migdeck("token", "create", "nightly", "--role", "viewer");
    await deck.goTo("Timeline");
    await deck.section("Errors and gaps").waitFor();
    await shoot("timeline", true);
    await deck.goTo("Settings");
    await deck.button("Revoke nightly").waitFor();
    await shoot("settings", true);

    await machine.stop();
    await machine.start("demo", "--calm", "--manage", "0,1,2");
    await deck.open(machine.link ?? "");
    machine.sim("xid", 1, 48);
    machine.migdeck("gpu", "2", "cordon", "--reason", "The fan rattles");
    await deck.gpu(1).getByRole("button", { name: "Uncordon" }).waitFor();
    await deck.gpu(0).getByRole("button", { name: /^GPU 0/ }).click();
    await shoot("cordons", true);
  } finally {
    await page.close();
    await machine.dispose();
  }
}

/** The pages that need the weeks of history that the demo starts with. */
async function historyTour(browser: Browser): Promise<void> {
  const machine = new Machine();
  const page = await browser.newPage();
  const deck = new Deck(page);
  const shoot = async (name: string): Promise<void> => {
    for (const size of ["narrow", "wide"] as const) {
      await page.setViewportSize(SIZES[size]);
      for (const colorScheme of ["light", "dark"] as const) {
        await page.emulateMedia({ colorScheme });
        await page.screenshot({ fullPage: true, path: join(import.meta.dirname, `screenshots/${size}-${colorScheme}-${name}.png`) });
      }
    }
  };
  try {
    await machine.start("demo", "--boards", "h100", "--count", "8");
    await deck.open(machine.link ?? "");
    await deck.goTo("Usage");
    await page.getByRole("list", { name: "Caveats" }).waitFor();
    await shoot("usage");
    await deck.goTo("Timeline");
    for (const range of ["Day", "Week", "Month"]) {
      await deck.button(range).click();
      await page.locator("[aria-label=Chart][aria-busy=false]").waitFor();
      await shoot(`timeline-${range.toLowerCase()}`);
    }
  } finally {
    await page.close();
    await machine.dispose();
  }
}

/** The README's picture: eight GPUs, a lease, a queued change and a draft. */
async function readmePicture(browser: Browser): Promise<void> {
  const machine = new Machine();
  const page = await browser.newPage({ viewport: SIZES.wide, colorScheme: "dark" });
  const deck = new Deck(page);
  try {
    await machine.start("demo", "--calm", "--boards", "h100", "--count", "8");
    await deck.open(machine.link ?? "");
    machine.migdeck("request", "--profile", "2g.20gb", "--for", "research");
    machine.migdeck("gpu", "7", "cordon", "--reason", "The fan rattles");
    await deck.tile(3, "1g.10gb at slice 0").click();
    await deck.button("Destroy when idle…").click();
    await deck.button("Queue this change").click();
    await deck.tile(3, "1g.10gb at slice 0").getByText("queued").waitFor();
    await deck.button("Close the inspector").click();
    await deck.drag(deck.profile("2g.20gb"), 0, 4);
    await page.screenshot({ path: join(import.meta.dirname, "../docs/console.png") });
  } finally {
    await page.close();
    await machine.dispose();
  }
}

async function fleetTour(browser: Browser, link: string): Promise<void> {
  const page = await browser.newPage();
  const deck = new Deck(page);
  const shoot = async (name: string): Promise<void> => {
    for (const [size, colorScheme] of [["narrow", "light"], ["wide", "dark"]] as const) {
      await page.setViewportSize(SIZES[size]);
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(import.meta.dirname, `screenshots/${size}-${colorScheme}-${name}.png`) });
    }
  };
  await deck.open(link);
  await page.getByText("default/notebook-2").waitFor();
  await page.getByLabel("Where would it fit?").selectOption("2g.20gb");
  await page.getByText("fits here").first().waitFor();
  await shoot("fleet-fit");
  await page.getByText("Clear the filters").click();
  await page.getByText("gpu-b2").waitFor();
  await shoot("fleet");
  await deck.goTo("Rollouts");
  await page.getByLabel("Preset").selectOption("all-balanced");
  await page.getByLabel("All nodes").check();
  await deck.button("Review rollout").click();
  await page.getByLabel("Reason").waitFor();
  await shoot("rollout");
  await deck.goTo("Usage");
  await deck.section("Totals").waitFor();
  await shoot("fleet-usage");
  await deck.goTo("Audit log");
  await deck.entries.filter({ hasText: "notebook-2" }).click();
  await shoot("fleet-audit");
  await page.getByRole("link", { name: "Open it on" }).click();
  await deck.goTo("GPUs");
  await shoot("fleet-node");
}

const browser = await chromium.launch(config.use?.launchOptions);
if (process.argv[2] !== "fleet") await Promise.all((["wide", "narrow"] as const).flatMap((size) => (["light", "dark"] as const).map((scheme) => tour(browser, size, scheme))));
await historyTour(browser);
await readmePicture(browser);
await withFleet((link) => fleetTour(browser, link));
await browser.close();
