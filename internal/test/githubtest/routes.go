package githubtest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// call is one API request. Its handler runs with the server locked.
type call struct {
	*http.Request
	body  []byte
	reply http.Header
	// token is nil on the app's routes.
	token *Token
}

type answer struct {
	status int
	body   any
}

func failure(status int, message string) answer {
	return answer{status, object{"message": message, "documentation_url": "https://docs.github.com/rest", "status": strconv.Itoa(status)}}
}

var (
	notFound   = failure(http.StatusNotFound, "Not Found")
	badToken   = failure(http.StatusUnauthorized, "Bad credentials")
	badJSON    = failure(http.StatusBadRequest, "Problems parsing JSON")
	suspended  = failure(http.StatusForbidden, "This installation has been suspended")
	notAllowed = failure(http.StatusForbidden, "Resource not accessible by integration")
)

// route is an operation, with its path as GitHub's OpenAPI description writes it.
type route struct {
	method, path string
	asApp        bool
	handle       func(*Server, *call) answer
}

var routes = []route{
	{"GET", "/app", true, (*Server).getApp},
	{"GET", "/app/installations", true, (*Server).listInstallations},
	{"GET", "/repos/{owner}/{repo}/installation", true, (*Server).getInstallation},
	{"POST", "/app/installations/{installation_id}/access_tokens", true, (*Server).mint},
	{"DELETE", "/installation/token", false, (*Server).revoke},
	{"GET", "/installation/repositories", false, (*Server).listRepositories},
	{"GET", "/user", false, func(*Server, *call) answer { return notAllowed }},
	{"GET", "/repos/{owner}/{repo}", false, needs("metadata", "read", (*Server).getRepository)},
	{"GET", "/repos/{owner}/{repo}/issues", false, needs("issues", "read", (*Server).listIssues)},
	{"POST", "/repos/{owner}/{repo}/issues", false, needs("issues", "write", (*Server).createIssue)},
	{"GET", "/repos/{owner}/{repo}/issues/{issue_number}", false, needs("issues", "read", (*Server).getIssue)},
	{"POST", "/repos/{owner}/{repo}/issues/{issue_number}/comments", false, needs("issues", "write", (*Server).createComment)},
	{"GET", "/repos/{owner}/{repo}/issues/{issue_number}/comments", false, needs("issues", "read", (*Server).listComments)},
	{"PATCH", "/repos/{owner}/{repo}/issues/{issue_number}", false, needs("issues", "write", (*Server).updateIssue)},
	{"GET", "/repos/{owner}/{repo}/contents/{path}", false, needs("contents", "read", (*Server).getContent)},
	{"POST", graphQLPath, false, (*Server).graphQL},
}

func (s *Server) handler() http.Handler {
	var spec *description
	if s.opts.OpenAPI {
		spec = loadDescription(s.t)
	}
	api := http.NewServeMux()
	for _, rt := range routes {
		handle := func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20)) // A cut body fails to parse.
			w.Header().Set("Content-Type", "application/json; charset=utf-8")
			c := &call{Request: r, body: body, reply: w.Header()}
			status, data := s.serve(rt, c)
			if spec != nil && rt.path != graphQLPath {
				if err := spec.check(rt, c, status, data); err != nil {
					s.t.Errorf("%s %s departs from GitHub's OpenAPI description: %.2000v", rt.method, rt.path, err)
				}
			}
			w.WriteHeader(status)
			_, _ = io.Copy(w, bytes.NewReader(data)) // The client may have gone.
		}
		path := strings.Replace(rt.path, "{path}", "{path...}", 1)
		api.HandleFunc(rt.method+" "+s.prefix()+path, handle)
		// GitHub's links and redirects name a repository by its id.
		if rest, ok := strings.CutPrefix(path, "/repos/{owner}/{repo}"); ok && !rt.asApp {
			api.HandleFunc(rt.method+" "+s.prefix()+"/repositories/{id}"+rest, func(w http.ResponseWriter, r *http.Request) {
				s.nameRepository(r)
				handle(w, r)
			})
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if match := gitPath.FindStringSubmatch(r.URL.Path); match != nil {
			s.serveGit(w, r, strings.ToLower(match[1]), match[2])
			return
		}
		w.Header().Set("Date", s.opts.Now().UTC().Format(http.TimeFormat))
		s.mu.Lock()
		s.requests = append(s.requests, r.Method+" "+strings.TrimPrefix(r.URL.Path, s.prefix()))
		intercept := s.intercept
		s.mu.Unlock()
		if intercept != nil {
			intercept(w, r, api)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

func (s *Server) serve(rt route, c *call) (int, []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, ok := s.admit(rt, c)
	if ok {
		a = rt.handle(s, c)
	}
	if a.body == nil {
		return a.status, nil
	}
	data, err := json.Marshal(a.body)
	if err != nil {
		s.t.Error(err)
	}
	return a.status, data
}

func (s *Server) admit(rt route, c *call) (answer, bool) {
	scheme, credential, _ := strings.Cut(c.Header.Get("Authorization"), " ")
	bearer := strings.EqualFold(scheme, "Bearer")
	switch version := c.Header.Get("X-GitHub-Api-Version"); {
	case c.UserAgent() == "":
		return failure(http.StatusForbidden, "Please make sure your request has a User-Agent header"), false
	case version != "" && version != "2022-11-28" && version != "2026-03-10":
		return failure(http.StatusBadRequest, "The API version is not supported"), false
	case !bearer && (rt.asApp || !strings.EqualFold(scheme, "token")):
		return failure(http.StatusUnauthorized, "Requires authentication"), false
	case rt.asApp:
		if fault := s.verifyJWT(credential); fault != "" {
			return failure(http.StatusUnauthorized, fault), false
		}
	default:
		if c.token = s.working(credential); c.token == nil {
			return badToken, false
		}
		if c.token.installation.suspended {
			return suspended, false
		}
	}
	return s.limit(rt, c)
}

// window counts the requests or points used in one rate-limit period.
type window struct {
	used int
	end  time.Time
}

func (s *Server) charge(key string, cost int, length time.Duration) *window {
	now := s.opts.Now()
	w := s.windows[key]
	if w == nil || !now.Before(w.end) {
		w = &window{end: now.Truncate(time.Second).Add(length)}
		s.windows[key] = w
	}
	w.used += cost
	return w
}

// limit answers the primary limit with 403 and the secondary with 429; GitHub may
// use either for both. Whether a spent quota stops a revocation is not documented,
// so here it does.
func (s *Server) limit(rt route, c *call) (answer, bool) {
	caller := "app"
	if c.token != nil {
		caller = strconv.FormatInt(c.token.installation.id, 10)
	}
	if quota := s.opts.HourlyQuota; quota > 0 && c.token != nil {
		w := s.charge(caller, 1, time.Hour)
		c.reply.Set("X-RateLimit-Limit", strconv.Itoa(quota))
		c.reply.Set("X-RateLimit-Remaining", strconv.Itoa(max(0, quota-w.used)))
		c.reply.Set("X-RateLimit-Reset", strconv.FormatInt(w.end.Unix(), 10))
		if w.used > quota {
			return failure(http.StatusForbidden, "API rate limit exceeded for installation ID "+caller), false
		}
	}
	if points := s.opts.PointsPerMinute; points > 0 {
		cost := 5
		if rt.method == http.MethodGet {
			cost = 1
		}
		if w := s.charge(caller+rt.method+rt.path, cost, time.Minute); w.used > points {
			c.reply.Set("Retry-After", strconv.FormatInt(w.end.Unix()-s.opts.Now().Unix(), 10))
			return failure(http.StatusTooManyRequests, "You have exceeded a secondary rate limit"), false
		}
	}
	return answer{}, true
}
