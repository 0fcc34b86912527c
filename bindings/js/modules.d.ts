// The modules that Emscripten builds.
declare module "*.mjs";
