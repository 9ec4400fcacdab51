package compat

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

type packageJSON struct{ Exports, DevDependencies map[string]string }

func readPackageJSON(t *testing.T) (manifest packageJSON) {
	text, err := os.ReadFile("../../../typescript/package.json")
	expect.OK(t, err)
	expect.OK(t, json.Unmarshal(text, &manifest))
	return manifest
}

func typescriptNames(t *testing.T, dir string, modules ...string) surface {
	compiler := testenv.NPM(t, "typescript@"+readPackageJSON(t).DevDependencies["typescript"])
	env := []string{"NODE_PATH=" + filepath.Join(compiler, "node_modules")}
	args := append([]string{"typescript_names.cjs", dir}, modules...)
	return surfaceOf(clienttest.Run(t, "", env, testenv.Tool(t, "node", "nodejs=20"), args...))
}

func TestTypeScript(t *testing.T) {
	var modules, imports []string
	for name, built := range readPackageJSON(t).Exports {
		source := strings.TrimSuffix(path.Base(built), ".js") + ".ts"
		modules, imports = append(modules, source), append(imports, path.Join("jit-issuer", name)+" is "+source)
	}
	s := typescriptNames(t, "../../../typescript/src", modules...)
	for _, fact := range imports {
		s.add(fact)
	}
	keeps(t, "typescript", s)
}

func TestTypeScriptBreaksAreCaught(t *testing.T) {
	const sample = `interface Options { task: string; ttl?: string }
interface Receipt { settled: boolean }
export class C {
  readonly id: string;
  open(options: Options, signal?: AbortSignal): Receipt {}
}`
	judge(t, sample, func(text string) surface {
		dir := t.TempDir()
		expect.OK(t, os.WriteFile(filepath.Join(dir, "index.ts"), []byte(text), 0o600))
		return typescriptNames(t, dir, "index.ts")
	},
		edit{"export ", "", "gone: index.ts exports C"},
		edit{"  open", "  /** @internal */ open", "gone: C.open"},
		edit{"id: string", "id: number", "gone: C.id is string"},
		edit{"ttl?", "ttl", "new: Options demands ttl"},
		edit{"signal?", "signal", "new: C.open demands argument 1"},
		edit{"settled", "settled?", "gone: Receipt.settled is always there"},
		edit{"string }\ninterface Receipt {", "string | number; ref?: string }\ninterface Receipt { caveat: string;", ""},
		edit{"AbortSignal)", "AbortSignal, wait?: string)", ""},
	)
}
