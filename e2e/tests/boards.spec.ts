// Dragging a profile onto each kind of board, reviewing and applying it, through the real NVML code.
import type { Machine } from "../support/machine";
import { expect, test } from "../support/test";

function placesTouched(machine: Machine) {
  return [...new Set(machine.calls().map(({ place }) => place))];
}

test.describe("on an A100", () => {
  test.use({ gpus: "a100-40gb: 3g.20gb@4!" });

  test("a profile goes beside a busy instance", async ({ deck, machine }) => {
    await deck.drag(deck.profile("2g.10gb"), 0, 2);
    await deck.apply("Create 1 on GPU 0");
    expect(machine.layout(0)).toBe("2g.10gb@2 3g.20gb@4!");
    expect(placesTouched(machine)).toEqual(["2g.10gb@2"]);
  });
});

test.describe("on an A30 that starts with MIG off", () => {
  test.use({ gpus: "a30: off" });

  test("one change turns MIG on and partitions it, and the next goes beside a busy instance", async ({ deck, machine }) => {
    await expect(deck.gpu(0).locator("[data-slices]")).toHaveAttribute("data-slices", "4");
    await expect(deck.profile("1g.3gb")).toHaveCount(0);
    await deck.drag(deck.profile("2g.12gb"), 0, 0);
    await deck.apply("Enable MIG, create 1 on GPU 0");
    machine.sim("run", 0, 0);
    await expect(deck.tile(0, "2g.12gb at slices 0–1, busy")).toBeVisible();

    await deck.drag(deck.profile("1g.6gb"), 0, 2);
    await deck.apply("Create 1 on GPU 0");
    expect(machine.layout(0)).toBe("2g.12gb@0! 1g.6gb@2");
  });
});

test.describe("on an H100", () => {
  test.use({ gpus: "h100: 4g.40gb@0!; h100: 7g.80gb@0" });

  test("a split instance goes beside a busy one", async ({ deck, machine }) => {
    await deck.drag(deck.profile("3g.40gb"), 0, 5);
    await deck.tile(0, "3g.40gb at slices 4–7").click();
    await deck.button("2c + 1c").click();
    await deck.apply("Create 1 on GPU 0");
    expect(machine.layout(0)).toBe("4g.40gb@0! 3g.40gb@4[2,1]");
    expect(placesTouched(machine)).toEqual(["3g.40gb@4"]);
  });

  test("a 7g offers two 3c, with no 1c beside them", async ({ deck }) => {
    await deck.tile(1, "7g.80gb").click();
    await expect(deck.button("3c + 3c")).toBeVisible();
    await expect(deck.button("3c + 3c + 1c")).toHaveCount(0);
  });
});

test.describe("on an RTX PRO 6000", () => {
  test.use({ gpus: "rtx-pro-6000: 1g.24gb@0!" });

  test("a profile goes beside a busy instance", async ({ deck, machine }) => {
    await deck.drag(deck.profile("1g.24gb+gfx"), 0, 1);
    await deck.apply("Create 1 on GPU 0");
    expect(machine.layout(0)).toBe("1g.24gb@0! 1g.24gb+gfx@3");
    expect(placesTouched(machine)).toEqual(["1g.24gb+gfx@3"]);
  });
});
