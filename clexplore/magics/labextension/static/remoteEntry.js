// Highlights %%clkernel cells as OpenCL C. JupyterLab loads this as a module-federation
// container, and it borrows CodeMirror from JupyterLab, so there is nothing to build.
(() => {
  const words = (pattern) => new RegExp(`^(?:${pattern})$`);
  const KEYWORD = words(
    "(__)?(kernel|global|local|constant|private|read_only|write_only|read_write)|__attribute__|" +
      "break|case|const|continue|default|do|else|enum|for|goto|if|inline|restrict|return|sizeof|" +
      "static|struct|switch|typedef|union|volatile|while",
  );
  const TYPE = words(
    "(u?(char|short|int|long)|half|float|double)(2|3|4|8|16)?|void|bool|unsigned|signed|\\w+_t",
  );
  const BUILT_IN = words(
    "get_\\w+|barrier|mem_fence|printf|CLK_\\w+|" +
      "(atomic|atom|native|convert|as|work_group|sub_group)_\\w+|(vload|vstore|(read|write)_image)\\w*",
  );

  function token(stream, state) {
    if (stream.sol() && !state.inComment && stream.match(/^\s*(%%clkernel|\/\/%)/)) {
      state.inOptions = true;
      return "meta";
    }
    if (stream.sol()) state.inOptions = false;
    if (state.inComment || stream.match("/*")) {
      state.inComment = !stream.match(/^.*?\*\//);
      if (state.inComment) stream.skipToEnd();
      return "comment";
    }
    if (stream.eatSpace()) return null;
    if (stream.match(/^("(\\.|[^"\\])*"|'(\\.|[^'\\])*')/)) return "string";
    if (stream.match(/^\.?\d([eE][+-]|[\w.])*/)) return "number";
    if (state.inOptions) {
      if (stream.match(/^(--[a-z-]+|-[DIo]\b)/)) return "meta";
    } else {
      if (stream.match(/^\/\/.*/)) return "comment";
      if (stream.match(/^#\s*\w+/)) return "meta";
    }
    if (stream.match(/^\w+/)) {
      const word = stream.current();
      if (state.inOptions) return null;
      if (KEYWORD.test(word) || TYPE.test(word)) return "keyword";
      return BUILT_IN.test(word) ? "propertyName" : null;
    }
    const character = stream.next();
    if (!state.inOptions) state.depth += (character === "{") - (character === "}");
    return /[-+*/%=<>!&|^~?]/.test(character) ? "operator" : null;
  }

  const mode = {
    name: "opencl",
    token,
    startState: () => ({ inComment: false, inOptions: false, depth: 0 }),
    indent: (state, after, context) => Math.max(state.depth - /^\s*}/.test(after), 0) * context.unit,
    languageData: { commentTokens: { line: "//" }, indentOnInput: /^\s*}$/ },
  };

  async function plugin(shared) {
    const borrow = async (name) => {
      const versions = Object.values(shared[name]);
      return (await (versions.find((version) => version.loaded) ?? versions[0]).get())();
    };
    const { Compartment, EditorState, Prec } = await borrow("@codemirror/state");
    const { StreamLanguage } = await borrow("@codemirror/language");
    const lab = await borrow("@jupyterlab/codemirror");
    const opencl = StreamLanguage.define(mode);
    const none = [];
    const languageOf = (text) => (/^\s*%%clkernel\b/.test(text) ? opencl : none);

    function extension(model) {
      const slot = new Compartment();
      const follow = EditorState.transactionExtender.of((change) => {
        const wanted = languageOf(change.newDoc.sliceString(0, 80));
        return slot.get(change.startState) === wanted ? null : { effects: slot.reconfigure(wanted) };
      });
      return [Prec.highest(slot.of(languageOf(model.sharedModel.getSource()))), follow];
    }

    return {
      id: "clexplore-highlight:plugin",
      autoStart: true,
      requires: [lab.IEditorExtensionRegistry],
      activate: (_, registry) =>
        registry.addExtension({
          name: "clexplore-highlight",
          factory: ({ model }) => lab.EditorExtensionRegistry.createImmutableExtension(extension(model)),
        }),
    };
  }

  // Notebook 7 takes the arrow keys for its own shortcuts before a slider or a tab sees them.
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches?.(".clx-explorer :is(.noUi-handle, .lm-TabBar-tab, button)")) {
      target.dataset.lmSuppressShortcuts = "true";
    }
  });

  let shared;
  (window._JUPYTERLAB ??= {})["clexplore-highlight"] = {
    init: (scope) => void (shared = scope),
    get: async () => {
      const made = await plugin(shared);
      return () => ({ __esModule: true, default: made });
    },
  };
})();
