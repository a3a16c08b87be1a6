package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

// gitServer serves repositories of one file to whoever gives token as the name or the password.
func (u *user) gitServer(token string, repositories ...string) *mock.Server {
	u.write("seed/README", "from the server")
	const script = `cd seed
		git init -qb main
		git add .
		git -c user.name=T -c user.email=t@example.test commit -qm first
		for name; do git clone -q --bare -c http.receivepack=true . "../served/$name.git"; done`
	u.succeed(u.program("sh", append([]string{"-ec", script, "sh"}, repositories...)...))
	git, err := exec.LookPath("git")
	require.NoError(u, err)
	backend := &cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + u.path("served")},
	}
	return u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/echo":
			w.Header().Set("Echo", r.Header.Get("Authorization"))
			fmt.Fprint(w, "you sent ", r.Header.Get("Authorization"))
		case name != token && password != token:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			body, _ := io.ReadAll(r.Body) // CGI takes no chunks.
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			r.ContentLength = int64(len(body))
			r.TransferEncoding = nil
			backend.ServeHTTP(w, r)
		}
	}), "git.test", "other.test")
}

// gitOnServer runs git in a repository of the server's.
func (u *user) gitOnServer(repository string, args ...string) string {
	return u.succeed(u.program("git", append([]string{"-C", "served/" + repository + ".git"}, args...)...))
}

func TestGitGrants(t *testing.T) {
	u := newUser(t)
	const token = "made-up-token"
	server := u.gitServer(token, "me/mine", "me/readable", "me/mine2")
	origin := fmt.Sprint("git.test:", server.Port)
	u.write("ca.pem", string(server.CA))
	u.write(".gitconfig", "[user]\nname = \"Zoë \\\"Z\\\" Test\"\nemail = z@example.test\n")
	u.write("rules.toml",
		fmt.Sprintf("[[http]]\nname = 'echo'\nhost = '%s'\nmethods = ['GET']\npaths = ['/echo']\nper_minute = 1\n"+
			"[secret_headers]\nTOKEN = ['X-Token']", origin))
	u.storeSecret("TOKEN", token)
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--ca", "ca.pem", "--resolve", "git.test=127.0.0.1",
		"--secret", "TOKEN@"+origin, "-f", "rules.toml",
		"--git", origin+"/me/mine:push", "--git", origin+"/me/readable")
	const commit = "echo more >>README; git commit -qam second; "

	u.run("an SSH remote is cloned and pushed to, as the user", func(u *user) {
		u.sh("git clone git@git.test:me/mine.git; cd mine; " + commit + "git push")
		assert.Equal(u, "second Zoë \"Z\" Test z@example.test\n",
			u.gitOnServer("me/mine", "log", "-1", "--format=%s %an %ae"))
	})
	u.run("no push may delete a branch", func(u *user) {
		u.sh("cd mine; git push origin HEAD:spare")
		r := u.try("cd mine; git push -d origin spare")
		assert.Regexp(u, `remote rejected.* spare \(quoll: no ref may be deleted`, r.stderr)
		assert.Contains(u, u.gitOnServer("me/mine", "branch"), "spare")
	})
	u.run("a glob narrows a push to its branches", func(u *user) {
		u.must("update", "vm", "--git", origin+"/me/mine:push=agent/*")
		// The last push is large enough for git to send it in chunks, after a probe.
		const commitLarge = "head -c 1200000 /dev/urandom >README; " + commit
		u.sh("cd mine; git tag v1; git push origin HEAD:agent/a/b; " + commitLarge +
			"git -c http.version=HTTP/1.1 push origin HEAD:agent/large; " + commit)
		before := u.gitOnServer("me/mine", "for-each-ref")
		assert.Regexp(u, `agent/a/b\n.*agent/large\n`, before)
		const outside = `\(quoll: this VM may push only to branches that match agent/\*\)`
		for refs, want := range map[string]string{
			"main":              `main ` + outside,
			"v1":                `v1 ` + outside,
			":agent/a/b":        `agent/a/b \(quoll: no ref may be deleted`,
			"HEAD:agent/c main": `agent/c \(quoll: another ref in this push was refused`,
		} {
			r := u.try("cd mine; git push origin " + refs)
			assert.NotZero(u, r.status, refs)
			assert.Regexp(u, `remote rejected.* `+want, r.stderr)
		}
		assert.Equal(u, before, u.gitOnServer("me/mine", "for-each-ref"))
		u.must("update", "vm", "--ungit", origin+"/me/mine")
		assert.Contains(u, u.try("cd mine; git fetch").stderr, "outside the HTTP rules")
	})
	u.run("a push needs :push", func(u *user) {
		u.sh("git clone https://" + origin + "/me/readable")
		assert.Contains(u, u.try("cd readable; "+commit+"git push").stderr, `"--git `+origin+`/me/readable" allows`)
		push := "curl -si -u me:$TOKEN -d x https://" + origin + "/me/readable.git/git-receive-pack"
		assert.Contains(u, u.sh(push), " 403")
		assert.Equal(u, "first\n", u.gitOnServer("me/readable", "log", "-1", "--format=%s"))
	})
	u.run("another repository is refused", func(u *user) {
		before := len(server.Saw(""))
		assert.Contains(u, u.try("git clone https://"+origin+"/me/mine2.git").stderr, "outside the HTTP rules")
		for _, path := range []string{"mine.git/../mine2.git", "mine.git/info/lfs/..%2f..%2f..%2fmine2.git"} {
			url := "https://" + origin + "/me/" + path + "/info/refs?service=git-upload-pack"
			assert.Contains(u, u.sh("curl -si --path-as-is -u me:$TOKEN '"+url+"'"), " 403")
		}
		assert.Len(u, server.Saw(""), before)
	})
	u.run("a file's rule has its rate, and its header the key", func(u *user) {
		said := u.sh(`curl -sS -H "X-Token: $TOKEN" https://` + origin + "/echo https://" + origin + "/echo")
		assert.Contains(u, said, `"echo" allows 1 requests a minute`)
		assert.Equal(u, token, strings.Join(server.Saw("X-Token"), ""))
	})
}

// lfsServer serves one large file as GitLab does, from a path beside the batch API's.
func lfsServer(contents string, operations *recorder) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, contents)
			return
		}
		var batch struct{ Operation string }
		_ = json.NewDecoder(r.Body).Decode(&batch) // Then it is recorded as empty.
		operations.add(batch.Operation)
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		repository, _, _ := strings.Cut(r.URL.Path, "/info/lfs")
		fmt.Fprintf(w, `{"objects": [{"oid": "%x", "size": %d, `+
			`"actions": {"download": {"href": "https://%s%s/gitlab-lfs/objects/%[1]x"}}}]}`,
			sha256.Sum256([]byte(contents)), len(contents), r.Host, repository)
	}
}

func TestGitLFSDownloadsWithNoPush(t *testing.T) {
	u := newUser(t)
	const contents = "a large file"
	var operations recorder
	server := u.serve("127.0.0.1:443", lfsServer(contents, &operations), "gitlab.test")
	u.write("ca.pem", string(server.CA))
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--ca", "ca.pem", "--resolve", "gitlab.test=127.0.0.1", "--git", "gitlab.test/me/app")

	// The remote is capitalised otherwise than the grant, which is the same to that host.
	u.sh("git init -q app; cd app; git remote add origin https://gitlab.test/Me/App.git")
	pointer := fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n",
		sha256.Sum256([]byte(contents)), len(contents))
	assert.Equal(t, contents, u.sh("cd app; printf '"+pointer+"' | git lfs smudge"))

	push := u.try(fmt.Sprintf("cd app; git lfs push --object-id origin %x", sha256.Sum256([]byte(contents))))
	assert.NotZero(t, push.status)
	assert.Equal(t, []string{"download"}, operations.all())
}
