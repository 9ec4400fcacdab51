package typescripttest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
)

const manual = docstest.Page("reference/typescript.md")

// project is a folder outside the checkout, in which Node 22 and its npm run.
type project struct{ dir, bin string }

func (p project) run(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	env = append(env, "PATH="+p.bin+":"+os.Getenv("PATH"), "npm_config_update_notifier=false", "npm_config_offline=true")
	if !filepath.IsAbs(program) {
		program = filepath.Join(p.bin, program)
	}
	return clienttest.Run(t, p.dir, env, program, args...)
}

// copy copies files from a folder of the checkout. Reading them tells go test's cache of each.
func (p project) copy(t *testing.T, from string, patterns ...string) {
	t.Helper()
	from = filepath.Join(testenv.Root(), from)
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(from, pattern))
		expect.OK(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(filepath.Clean(path))
			expect.OK(t, err)
			p.write(t, strings.TrimPrefix(path, from), string(text))
		}
	}
}

func (p project) write(t *testing.T, name, text string) {
	t.Helper()
	path := filepath.Join(p.dir, name)
	expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600)) //nolint:gosec // The test's own folder.
}

// dependencies returns all that the project's package.json names, with their versions.
func (p project) dependencies(t *testing.T) map[string]string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, "package.json"))
	expect.OK(t, err)
	var manifest struct{ Dependencies, DevDependencies map[string]string }
	expect.OK(t, json.Unmarshal(text, &manifest))
	maps.Copy(manifest.Dependencies, manifest.DevDependencies)
	return manifest.Dependencies
}

func TestTypeScript(t *testing.T) {
	bin := testenv.Conda(t, "nodejs=22")
	source, user := project{t.TempDir(), bin}, project{t.TempDir(), bin}
	source.copy(t, "typescript", "package.json", "tsconfig.json", "eslint.config.js", "src/*.ts", "test/*.*")
	pinned := source.dependencies(t)
	var packages []string
	for _, name := range slices.Sorted(maps.Keys(pinned)) {
		packages = append(packages, name+"@"+pinned[name])
	}
	modules := filepath.Join(testenv.NPM(t, packages...), "node_modules")
	expect.OK(t, os.Symlink(modules, filepath.Join(source.dir, "node_modules")))

	// Packing runs tsc. With jose in a tarball too, the installation needs no registry.
	pack := func(args ...string) string {
		return strings.TrimSpace(source.run(t, nil, "npm", append([]string{"pack", "--loglevel=error", "--pack-destination", user.dir}, args...)...))
	}
	tarball, jose := lastLine(pack()), lastLine(pack("--ignore-scripts", filepath.Join(modules, "jose")))
	user.write(t, "package.json", `{"type": "module"}`)
	user.run(t, nil, "npm", "install", "--no-audit", "--no-fund", "./"+tarball, "./"+jose)
	user.run(t, nil, "node", "--input-type=module", "-e", `import "jit-issuer"`) // Before the AI SDK is there.
	for _, name := range []string{".bin", "@types", "ai", "openai", "zod"} {
		expect.OK(t, os.Symlink(filepath.Join(modules, name), filepath.Join(user.dir, "node_modules", name)))
	}

	// The tests and the manual's examples are compiled against the installed package's types.
	user.copy(t, "typescript", "tsconfig.json", "test/*.*")
	examples := manual.Examples(t, "ts")
	for i, code := range examples {
		if i > 0 {
			code = `import { client, identities, mail, model } from "./manual.js";` + "\n" + code
		}
		user.write(t, fmt.Sprintf("test/manual-%d.ts", i), code)
	}
	user.run(t, nil, filepath.Join(modules, ".bin", "tsc"), "--project", "test")

	t.Run("lint", func(t *testing.T) {
		t.Parallel()
		source.run(t, nil, "npm", "run", "lint")
	})
	t.Run("tests", func(t *testing.T) {
		t.Parallel()
		runTests(t, user, "node", "")
	})
	t.Run("tests on Node 20", func(t *testing.T) {
		t.Parallel()
		runTests(t, user, node20(t), "ai.test.js") // The AI SDK needs Node 22.
	})
	t.Run("the manual", func(t *testing.T) {
		t.Parallel()
		site := clienttest.Start(t)
		for i, want := range manual.Examples(t, "text") {
			env := append(identities(t, site.Site), "ISSUER_TEST_SITE="+site.Dir)
			if got := user.run(t, env, "node", fmt.Sprintf("test/dist/manual-%d.js", i)); got != want {
				t.Errorf("%s\nprinted:\n%s", examples[i], got)
			}
		}
		if len(manual.Examples(t, "text")) != len(examples) {
			t.Error("an example has no output to compare")
		}
		if !strings.Contains(manual.Example(t, "npm pack"), tarball) {
			t.Errorf("the manual does not install %s", tarball)
		}
	})
	t.Run("the example", func(t *testing.T) {
		t.Parallel()
		example := project{filepath.Join(user.dir, "example"), bin}
		example.copy(t, "examples/typescript", "main.ts", "package.json", "tsconfig.json")
		for name, version := range example.dependencies(t) {
			if version != pinned[name] && version != "file:../../typescript/"+tarball {
				t.Errorf("it wants %s %s, which is not what it is tested with", name, version)
			}
		}
		runExample(t, example)
	})
}

// node20 returns the oldest Node that the package supports: the machine's, if that is it.
func node20(t *testing.T) string {
	node := testenv.Tool(t, "node", "nodejs=20")
	if strings.HasPrefix(clienttest.Run(t, "", nil, node, "--version"), "v20.") {
		return node
	}
	return filepath.Join(testenv.Conda(t, "nodejs=20"), "node")
}

func lastLine(text string) string { return text[strings.LastIndex(text, "\n")+1:] }

func identities(t *testing.T, site *servertest.Site) []string {
	return []string{
		"ISSUER_URL=" + site.URL, "PRINCIPAL_JWT=" + site.Token(t, "corp:alice").Reveal(), "AGENT_JWT=" + site.Token(t, "fleet:mailbot").Reveal(),
	}
}

func runTests(t *testing.T, user project, node, except string) {
	files, err := filepath.Glob(filepath.Join(user.dir, "test", "dist", "*.test.js"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no test was compiled: %v", err)
	}
	files = slices.DeleteFunc(files, func(path string) bool { return filepath.Base(path) == except })
	flags := []string{"--expose-gc", "--enable-source-maps", "--test", "--test-timeout=120000", "--test-reporter=spec"}
	t.Log(user.run(t, []string{"ISSUER_TEST_SITE=" + clienttest.Start(t).Dir}, node, append(flags, files...)...))
}

func runExample(t *testing.T, example project) {
	mail := httptest.NewUnstartedServer(nil)
	yaml := strings.Replace(servertest.Mail, "https://mail.example.com", "http://"+mail.Listener.Addr().String(), 1)
	site := servertest.Start(t, servertest.Options{YAML: yaml})
	shown := make(chan secret.Value, 2)
	mail.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := secret.New(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		shown <- token
		if !site.Active(t, token) {
			http.Error(w, "The token is not active.", http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, "Thread 42 says hello.")
	})
	mail.Start()
	defer mail.Close()

	const want = `Thread 42 says hello.
contacts.read is outside this turn's intent, which allows thread.read thread=['42'].
thread.read: ended (released)
All dead.
`
	if got := example.run(t, identities(t, site), "npm", "start", "--silent"); got != want {
		t.Fatalf("it printed:\n%s", got)
	}
	if site.Active(t, <-shown) {
		t.Error("the token outlived its call")
	}

	offline := servertest.Start(t, servertest.Options{YAML: strings.Replace(yaml, ", introspection_secret_file: mail-secret", "", 1)})
	got := example.run(t, identities(t, offline), "node", "dist/main.js")
	if !strings.Contains(got, "ended (released) The token works until") || !strings.HasSuffix(got, "A credential may still work.\n") {
		t.Errorf("without introspection, it printed:\n%s", got)
	}
}
