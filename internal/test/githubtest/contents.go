package githubtest

import (
	"encoding/base64"
	"net/http"
	"path"
)

// AddFile gives the API's contents route a file of a repository, named in lower case. git does not see it.
func (s *Server) AddFile(repository, name, content string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repositories[repository].files[name] = content
}

// getContent takes the slashes of a file's path plain or encoded, as GitHub does.
func (s *Server) getContent(c *call, repo *repository) answer {
	name := c.PathValue("path")
	content, found := repo.files[name]
	if !found {
		return notFound
	}
	url := s.URL + "/repos/" + repo.fullName + "/contents"
	return answer{http.StatusOK, object{
		"type": "file", "encoding": "base64", "size": len(content), "name": path.Base(name), "path": name, "sha": "0",
		"content": base64.StdEncoding.EncodeToString([]byte(content)), "_links": object{}.set("git html self", url),
	}.set("url git_url html_url download_url", url)}
}
