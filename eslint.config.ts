import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig({ ignores: ["target", ".tools", "e2e/test-results"] }, js.configs.recommended, typescript.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
});
