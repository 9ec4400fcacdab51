package login

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/jwks"
)

// UsersBrowser returns a function that opens a page in this user's browser, or nil if they are not at one.
func UsersBrowser() func(address string) error {
	program := os.Getenv("BROWSER")
	switch {
	case program != "":
	case runtime.GOOS == "darwin" && os.Getenv("SSH_CONNECTION") == "":
		program = "open"
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		program = "xdg-open"
	default:
		return nil
	}
	return func(address string) error {
		cmd := exec.Command(program, address) //nolint:gosec // The user's own program, and an http or https URL.
		if err := cmd.Start(); err != nil {
			return err
		}
		go cmd.Wait() //nolint:errcheck // A browser may run for days, and the address has been printed.
		return nil
	}
}

// byBrowser follows RFC 8252: an authorization code with PKCE, sent to a port on loopback.
func (l *Login) byBrowser(ctx context.Context, opts Options) (*oauth2.Token, error) {
	listener, redirect, err := listen(l.Client.RedirectURIs)
	if err != nil {
		return nil, err
	}
	config, state, nonce, verifier := l.oauthConfig(), rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	config.RedirectURL = redirect.String()
	answers := make(chan url.Values, 1)
	server := &http.Server{Handler: callback(cmp.Or(redirect.Path, "/"), state, answers), ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // It ends when it is closed.
	defer server.Close()

	address := config.AuthCodeURL(state, l.withResource(
		oauth2.S256ChallengeOption(verifier),
		oauth2.SetAuthURLParam("nonce", nonce),
		oauth2.SetAuthURLParam("prompt", l.Client.Prompt),
	)...)
	opts.Say("In a browser on this machine, open %s", address)
	if opts.Browse != nil {
		if err := opts.Browse(address); err != nil {
			opts.Say("No browser has started (%v). Open that address yourself, or start again with --device.", err)
		}
	}
	var answer url.Values
	select {
	case answer = <-answers:
	case <-ctx.Done():
		return nil, errTookTooLong
	}
	// RFC 9207: a false provider may have forwarded the browser to a real one, in order to get its code.
	if named := answer.Get("iss"); named != l.Client.Provider && (named != "" || l.Endpoints.SendsIss) {
		return nil, fmt.Errorf("the browser's answer is from %.200q, and not from %s", named, l.Client.Provider)
	}
	if code := answer.Get("error"); code != "" {
		return nil, fmt.Errorf("the provider refused the sign-in: %.80s %.300q", code, answer.Get("error_description"))
	}
	reply, err := config.Exchange(ctx, answer.Get("code"), l.withResource(oauth2.VerifierOption(verifier))...)
	if err != nil {
		return nil, fmt.Errorf("you are not signed in, since %w; the client must be a public one, or have its published_secret set",
			l.providerError(err))
	}
	if jwks.Peek(idToken(reply)).Nonce != nonce {
		return nil, errors.New("the provider gave no ID token with the nonce of this sign-in")
	}
	return reply, nil
}

// listen listens at the first of the redirect URIs that is free, and returns that with its port. One without a port
// gets any.
func listen(uris []string) (_ net.Listener, _ *url.URL, failures error) {
	for _, uri := range uris {
		redirect, err := url.Parse(uri)
		if err != nil {
			return nil, nil, err
		}
		host := redirect.Hostname()
		if net.ParseIP(host) == nil { // It is localhost. A resolver could point that name off this machine.
			host = "127.0.0.1"
		}
		listener, err := net.Listen("tcp", net.JoinHostPort(host, cmp.Or(redirect.Port(), "0")))
		if err == nil {
			_, port, _ := net.SplitHostPort(listener.Addr().String())
			redirect.Host = net.JoinHostPort(redirect.Hostname(), port)
			return listener, redirect, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, nil, fmt.Errorf("%w; stop what listens at %s, or add --device", failures, strings.Join(uris, " or "))
}

// callback passes on the first answer that has the state. Any web page can send the browser here, so other requests
// are refused and do not end the sign-in.
func callback(path, state string, answers chan<- url.Values) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer := r.URL.Query()
		if r.URL.Path != path || subtle.ConstantTimeCompare([]byte(answer.Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the sign-in that issuer login waits for.", http.StatusBadRequest)
			return
		}
		const page = "You can close this tab. The terminal says whether you are signed in.\n"
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Content-Length", strconv.Itoa(len(page)))
		_, _ = io.WriteString(w, page) // The answer counts though the browser has gone.
		_ = http.NewResponseController(w).Flush()
		select {
		case answers <- answer:
		default:
		}
	}
}
