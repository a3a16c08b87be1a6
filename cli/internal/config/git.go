package config

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// A Repository is one that git may fetch over HTTPS.
type Repository struct {
	Origin string `json:"origin"`

	// Path has neither a slash before it nor .git after it.
	Path string `json:"path"`
	Push bool   `json:"push"`
}

// An Author is who makes the guest's commits.
type Author struct {
	Name  string `json:"name"`
	Email string `json:"email"`
}

// NoAuthor makes the commits of a user whose git has no name or email.
var NoAuthor = Author{Name: "Quoll", Email: "quoll@quoll.invalid"}

// String returns the repository as --git takes it.
func (r Repository) String() string {
	text := strings.TrimSuffix(r.Origin, ":443") + "/" + r.Path
	if r.Push {
		text += ":push"
	}
	return text
}

var (
	sshRemote      = regexp.MustCompile(`^(?:ssh://(?:[\w.-]+@)?([^/:@]+)(?::\d+)?/|[\w.-]+@([^/:@]+):/?)`)
	repositoryPath = regexp.MustCompile(`^[\w.~-]+(/[\w.~-]+)*$`)
)

// parseRepository also takes a remote's URL. It never quotes that, since one may hold a token.
func parseRepository(text string) (Repository, error) {
	text, push := strings.CutSuffix(strings.TrimSpace(text), ":push")
	if strings.HasPrefix(strings.ToLower(text), "http://") {
		return Repository{}, errors.New("git is carried only over HTTPS")
	}
	host, path, _ := strings.Cut(sshRemote.ReplaceAllString(strings.TrimPrefix(text, "https://"), "$1$2/"), "/")
	path = strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".git")
	isDots := func(segment string) bool { return strings.Trim(segment, ".") == "" }
	isPath := repositoryPath.MatchString(path) && !slices.ContainsFunc(strings.Split(path, "/"), isDots)
	if !isPath || strings.Contains(host, "@") {
		err := errors.New("write HOST/OWNER/REPO or HOST/OWNER/REPO:push, with no wildcard, user or token")
		return Repository{}, err
	}
	origin, err := parseOrigin(host)
	return Repository{Origin: origin, Path: path, Push: push}, err
}

// ignoresCase reports whether the host is known to find a repository however its name is capitalised.
func (r Repository) ignoresCase() bool {
	host, _, _ := strings.Cut(r.Origin, ":")
	isGitHub := strings.HasPrefix(host, "github.") || strings.HasSuffix(host, ".ghe.com")
	isGitLab := strings.HasPrefix(host, "gitlab.")
	return isGitHub || isGitLab || slices.Contains([]string{"bitbucket.org", "codeberg.org", "dev.azure.com"}, host)
}

// rule returns a rule that is named after the repository.
func (r Repository) rule(origin string, methods []string, paths ...string) Rule {
	name := GitRulePrefix + r.String()
	return Rule{Name: name, Origin: origin, Methods: methods, Paths: paths, IgnoreCase: r.ignoresCase()}
}

// GitRulePrefix starts the name of each rule that a repository stands for.
const GitRulePrefix = "--git "

var readMethods = []string{http.MethodGet, http.MethodHead}

// rules are the requests of git's smart protocol, and of Git LFS.
func (r Repository) rules() []Rule {
	services := []string{"git-upload-pack"}
	if r.Push {
		services = append(services, "git-receive-pack")
	}
	discover := r.rule(r.Origin, []string{http.MethodGet})
	transfer := r.rule(r.Origin, []string{http.MethodPost})
	for _, base := range []string{"/" + r.Path, "/" + r.Path + ".git"} {
		for _, service := range services {
			discover.Paths = append(discover.Paths, base+"/info/refs?service="+service)
			transfer.Paths = append(transfer.Paths, base+"/"+service)
		}
	}
	lfs := "/" + r.Path + ".git/info/lfs"
	gitlabObjects := "/" + r.Path + ".git/gitlab-lfs/objects"
	if r.Push {
		return []Rule{discover, transfer, r.rule(r.Origin, nil, lfs+"/**", gitlabObjects+"/**")}
	}
	batch := r.rule(r.Origin, []string{http.MethodPost}, lfs+"/objects/batch")
	batch.LFSDownload = true
	return []Rule{discover, transfer, batch, r.rule(r.Origin, readMethods, lfs+"/**", gitlabObjects+"/*")}
}

// StorageRules are for the other hosts to which GitHub's LFS sends its clients. The bucket that takes
// its uploads is not among them, since a URL for a stranger's repository would work there too.
func (r Repository) StorageRules() []Rule {
	if r.Origin != "github.com:443" {
		return nil
	}
	rules := []Rule{r.rule("github-cloud.githubusercontent.com:443", readMethods)}
	if r.Push {
		rules = append(rules, r.rule("lfs.github.com:443", []string{http.MethodPost}, "/"+r.Path+"/objects/*/verify"))
	}
	return rules
}

// GitUser returns the name under which the repository's host takes a token.
func (r Repository) GitUser(token string) string {
	switch {
	case r.Origin != "bitbucket.org:443":
		return "x-access-token"
	case strings.HasPrefix(token, "ATAT"): // An account's API token, and not a repository's access token.
		return "x-bitbucket-api-token-auth"
	}
	return "x-token-auth"
}
