import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

/** The system's Chromium, or the one that CHROMIUM names. */
function chromium(): string | undefined {
  const directories = (process.env.PATH ?? "").split(delimiter);
  const candidates = ["chromium", "chromium-browser"].flatMap((name) => directories.map((directory) => join(directory, name)));
  return process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
}

export default defineConfig({
  testDir: "tests",
  outputDir: "test-results",
  fullyParallel: true,
  forbidOnly: true,
  workers: 2,
  reporter: "list",
  // These only keep a failure from hanging: no test asserts a time.
  timeout: 90_000,
  expect: { timeout: 20_000 },
  use: {
    viewport: { width: 1440, height: 900 },
    screenshot: "only-on-failure",
    launchOptions: { executablePath: chromium(), args: ["--disable-gpu", "--disable-quic"] },
  },
});
