import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { BUILD } from "./machine";

/** Runs `work` with the sign-in link of what `./dev demo --fleet` starts. */
export async function withFleet(work: (link: string) => Promise<void>): Promise<void> {
  const demo = spawn(join(BUILD, "migdeck-cluster"), ["--json"], { stdio: ["ignore", "pipe", "ignore"] });
  try {
    for await (const line of createInterface(demo.stdout)) {
      await work((JSON.parse(line) as { link: string }).link);
      return;
    }
    throw new Error("the fleet did not start");
  } finally {
    if (demo.kill()) await once(demo, "exit");
  }
}
