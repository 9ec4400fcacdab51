package console_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	cdplog "github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// browser is one tab of a headless Chromium that can reach only 127.0.0.1.
type browser struct {
	t   *testing.T
	ctx context.Context
	axe string

	mu sync.Mutex
	// faults are scripts that threw, and what the content security policy refused.
	faults []string
}

func nodeModules(t *testing.T) string {
	return testenv.NPM(t, "axe-core@4.14.1")
}

func newBrowser(t *testing.T, modules string) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil {
		testenv.Skip(t, "needs chromium on PATH")
	}
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.Headless, chromedp.NoFirstRun, chromedp.DisableGPU, chromedp.WSURLReadTimeout(2 * time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	}
	for _, flag := range []string{"disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-proxy-server", "disable-dev-shm-usage"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	// chromedp makes a new user-data-dir, and removes it.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &browser{t: t, ctx: ctx, axe: string(must(os.ReadFile(filepath.Clean(modules + "/node_modules/axe-core/axe.min.js")))(t))}
	err = chromedp.Listen(ctx, func(event any) {
		b.mu.Lock()
		defer b.mu.Unlock()
		switch event := event.(type) {
		case *runtime.EventExceptionThrown:
			b.faults = append(b.faults, event.ExceptionDetails.Text)
		case *cdplog.EventEntryAdded:
			if event.Entry.Source == cdplog.EntrySourceSecurity {
				b.faults = append(b.faults, event.Entry.Text)
			}
		}
	})
	check(t, err)
	t.Cleanup(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.faults != nil {
			t.Errorf("the browser reported: %q", b.faults)
		}
	})
	return b
}

func (b *browser) run(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	check(b.t, chromedp.Do(ctx, actions...))
}

// follow clicks, and waits for the page that comes of it.
func (b *browser) follow(selector string) {
	b.t.Helper()
	b.run(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.RunResponse(ctx, chromedp.Evaluate[chromedp.Void](fmt.Sprintf("document.querySelector(%q).click()", selector)))
		return err
	}))
}

func (b *browser) eval(script string) string {
	b.t.Helper()
	return must(chromedp.Run(b.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise)))(b.t)
}

// shows waits for the page, or the one that is loading, to hold a text.
func (b *browser) shows(text string) {
	b.t.Helper()
	testenv.Eventually(b.t, "the page to show "+text, func() error {
		page, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		if err == nil && !strings.Contains(page, text) {
			err = errors.New(page)
		}
		return err
	})
}

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.run(chromedp.SendKeys(chromedp.CSS(selector), text))
}

// awaitRefresh returns once a live page has dealt with a copy of itself that it fetched after the call.
func (b *browser) awaitRefresh() {
	b.t.Helper()
	b.eval(`new Promise(done => {
		const {fetch} = window, {parseFromString} = DOMParser.prototype;
		window.fetch = (...args) => {
			window.fetch = fetch;
			DOMParser.prototype.parseFromString = function (...args) {
				DOMParser.prototype.parseFromString = parseFromString;
				setTimeout(done, 0, "");
				return parseFromString.apply(this, args);
			};
			return fetch(...args);
		};
	})`)
}

type look struct {
	name, scheme string
	width        int64
}

var phone = look{"phone", "light", 360}

// inspect runs axe on the page in each look, where nothing may stick out: by default at a phone's width and in both
// themes. With CONSOLE_SCREENSHOTS set to a folder, it saves a picture of each.
func (b *browser) inspect(name string, looks ...look) {
	b.t.Helper()
	if looks == nil {
		looks = []look{phone, {"dark", "dark", 1280}, {"light", "light", 1280}}
	}
	b.run(chromedp.Evaluate[chromedp.Void](b.axe + ";0"))
	for _, look := range looks {
		b.run(chromedp.EmulateViewport(look.width, 720))
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		}))(b.t)
		if dir := os.Getenv("CONSOLE_SCREENSHOTS"); dir != "" {
			png := must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))(b.t)
			check(b.t, os.WriteFile(filepath.Join(dir, name+"-"+look.name+".png"), png, 0o600)) //nolint:gosec // The tester names the folder.
		}
		found := b.eval(`axe.run({preload: false, resultTypes: ["violations"]}).then(result => [
			...result.violations.map(v => v.id + " at " + v.nodes.map(n => n.target).slice(0, 3)),
			...(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : []),
		].join("; "))`)
		if found != "" {
			b.t.Errorf("%s, %s: %s", name, look.name, found)
		}
	}
}
