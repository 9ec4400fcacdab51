package githubtest

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// nameRepository gives a request for /repositories/{id} the owner and the name of that repository.
func (s *Server) nameRepository(r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, repo := range s.repositories {
		if strconv.FormatInt(repo.id, 10) == r.PathValue("id") {
			owner, name, _ := strings.Cut(key, "/")
			r.SetPathValue("owner", owner)
			r.SetPathValue("repo", name)
		}
	}
}

// byID returns the call's address without its query, with the repository's id in place of its name.
func (s *Server) byID(c *call, repo *repository) string {
	segments := strings.Split(strings.TrimPrefix(c.URL.EscapedPath(), s.prefix()), "/")
	rest := segments[3:]
	if segments[1] == "repos" {
		rest = rest[1:]
	}
	return strings.Join(append([]string{s.URL, "repositories", strconv.FormatInt(repo.id, 10)}, rest...), "/")
}

// redirect answers a call for a repository's old name. Only a 307 makes clients repeat a write as it was.
func (s *Server) redirect(c *call, repo *repository) answer {
	c.reply.Set("Location", strings.TrimSuffix(s.byID(c, repo)+"?"+c.URL.RawQuery, "?"))
	if c.Method == http.MethodGet {
		return failure(http.StatusMovedPermanently, "Moved Permanently")
	}
	return failure(http.StatusTemporaryRedirect, "Moved Permanently")
}

// paging returns the page that the query asks for, from 1, and its size.
func (c *call) paging() (n, size int) {
	size, err := strconv.Atoi(c.URL.Query().Get("per_page"))
	if err != nil || size < 1 {
		size = 30
	}
	n, _ = strconv.Atoi(c.URL.Query().Get("page")) // Anything else is the first page.
	return max(n, 1), min(size, 100)
}

// page returns the part of items that the query asks for.
func page[T any](c *call, items []T) []T {
	n, size := c.paging()
	start := min(len(items), (min(n, len(items)+1)-1)*size)
	return items[start:min(len(items), start+size)]
}

// linkPages links to the pages before and after the call's. In GitHub's lists of issues, a link has a cursor as
// well as the page's number.
func (s *Server) linkPages(c *call, repo *repository, total int, withCursor bool) {
	n, size := c.paging()
	var links []string
	add := func(relation, cursor string, to int) {
		query := c.URL.Query()
		query.Del("after")
		query.Del("before")
		query.Set("page", strconv.Itoa(to))
		if withCursor {
			query.Set(cursor, base64.StdEncoding.EncodeToString(fmt.Append(nil, "cursor:v2:", to)))
		}
		links = append(links, fmt.Sprintf(`<%s?%s>; rel="%s"`, s.byID(c, repo), query.Encode(), relation))
	}
	if n <= (total-1)/size {
		add("next", "after", n+1)
	}
	if n > 1 {
		add("prev", "before", n-1)
	}
	if links != nil {
		c.reply.Set("Link", strings.Join(links, ", "))
	}
}
