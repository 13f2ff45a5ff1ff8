export { installTool } from './add/install.ts';
export { planTools } from './add/plan.ts';
export type { ToolPlan } from './add/tool-plan.ts';
export { startToolyard } from './daemon.ts';
export { inspectToolyard } from './inspect.ts';
export { openSecretStore } from './secrets/open.ts';
export type { SecretStore } from './secrets/store.ts';
