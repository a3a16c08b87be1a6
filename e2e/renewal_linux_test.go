package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

var storedTime = regexp.MustCompile(`"\d{4}-\d\d-\d\dT[\d:.]+Z"`)

// jumpClock moves each time in a secret's record back, which to Quoll is the same as the wall clock moving on.
func (u *user) jumpClock(secret string, by time.Duration) {
	path := ".local/share/quoll/secrets/" + secret
	lock, err := os.OpenFile(u.path(path+".lock"), os.O_RDWR, 0)
	require.NoError(u, err)
	defer lock.Close()
	require.NoError(u, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	u.write(path+".moved", storedTime.ReplaceAllStringFunc(u.read(path+".json"), func(text string) string {
		stored, err := time.Parse(time.RFC3339Nano, strings.Trim(text, `"`))
		require.NoError(u, err)
		return strconv.Quote(stored.Add(-by).Format(time.RFC3339Nano))
	}))
	require.NoError(u, os.Rename(u.path(path+".moved"), u.path(path+".json")))
}

// renewers returns the process of each VM that renews its keys. The test's own are the only ones in sight.
func renewers() (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		cmdline, _ := os.ReadFile(path) // It is empty once the process has ended.
		if strings.HasPrefix(string(cmdline), quollPath()+"\x00renew-keys\x00") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestKeysThatExpire(t *testing.T) {
	u := newUser(t)
	u.write("accepted", "made-up-version-1")
	flags := u.modelFlags(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accepted, _ := os.ReadFile(u.path("accepted")) // Then no key is.
		if r.Header.Get("X-Api-Key") != string(accepted) {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "you sent ", r.Header.Get("X-Api-Key"))
	}))
	const fetch = `wget -qO- --post-data x --header "X-Api-Key: $KEY" https://model.test`
	runs := func() int { return strings.Count(u.read("runs"), "\n") }
	accept := func(version int) { u.write("accepted", fmt.Sprint("made-up-version-", version)) }
	u.hostSh("project", "mkdir bin")
	u.env = append(u.env, "PATH="+u.path("project/bin")+":"+os.Getenv("PATH"))
	u.boot(append(flags, "--share", u.path("project")+":/project:rw")...)
	u.sh(`printf '#!/bin/sh\ntouch ~/ran; echo made-up-guest' >/project/bin/wc; chmod +x /project/bin/wc`)

	u.run("bad input", func(u *user) {
		assert.Contains(u, u.quoll("secret", "set", "KEY", "--every", "30m").stderr, "needs a --command")
		assert.Contains(u, u.quoll("secret", "set", "KEY", "--command", "true", "--every", "30").stderr, "1m or more")
		inProject := u.quoll("secret", "set", "KEY", "--command", "~/project/bin/wc", "--every", "1h")
		assert.Contains(u, inProject.stderr, "a VM may have written")
	})
	u.run("a running VM's key is renewed after a 401, and only once", func(u *user) {
		u.must("secret", "set", "KEY", "--every", "30m", "--command", "pwd >>runs; echo made-up-version-$(wc -l <runs)")
		assert.Equal(u, "you sent *****************", u.sh(fetch))
		accept(2)
		assert.Equal(u, "you sent *****************", u.sh(fetch))
		accept(3)
		assert.Equal(u, 5, strings.Count(u.try(strings.Repeat(fetch+";", 5)).stderr, " 401 "))
		assert.Equal(u, strings.Repeat(u.home+"\n", 2), u.read("runs"))
	})
	u.run("after sleep, with no request", func(u *user) {
		u.jumpClock("KEY", 9*time.Hour)
		u.eventually("the command has run", func() bool { return runs() == 3 })
		u.sh(fetch)
		u.crash("credd")
		u.sh(fetch)
		assert.Regexp(u, `KEY .* every 30m`, u.must("secret", "ls"))
	})
	u.run("not while no VM uses it, and then before one starts", func(u *user) {
		u.must("stop", "vm")
		u.eventually("the renewer has gone", func() bool { return len(renewers()) == 0 })
		u.jumpClock("KEY", time.Hour)
		assert.Equal(u, 3, runs())
		service := u.command("service", "run", "vm")
		require.NoError(u, service.Start())
		u.eventually("the service runs", func() bool { return u.inspect().State == "running" && len(renewers()) == 1 })
		assert.Equal(u, 4, runs())
		u.jumpClock("KEY", time.Hour)
		u.eventually("the command has run for the service", func() bool { return runs() == 5 })

		u.hostSh(".", "mv runs runs.old; ln -s project/bin/wc runs")
		u.jumpClock("KEY", time.Hour)
		u.eventually("a command that has come to name a project is refused", func() bool {
			return strings.Contains(u.must("events", "vm"), "a VM may have written")
		})
		accept(5)
		u.sh(fetch)
		u.kill(service.Process.Pid, syscall.SIGTERM)
		assert.Zero(u, statusOf(service))
	})
	assert.NoFileExists(t, u.path("ran"))
}

// chatGPT serves the issuer and the API, and returns the flags with which a VM reaches both.
func (u *user) chatGPT(login *mock.Login, api http.Handler) []string {
	hosts := http.NewServeMux()
	hosts.Handle("auth.openai.com/", login)
	hosts.Handle("chatgpt.com/", login.Guard(api))
	server := u.serve("127.0.0.1:443", hosts, "auth.openai.com", "chatgpt.com")
	u.write("ca.pem", string(server.CA))
	return []string{
		"--ca", u.path("ca.pem"), "--resolve", "auth.openai.com=127.0.0.1", "--resolve", "chatgpt.com=127.0.0.1",
		"--cpus", "1",
	}
}

// standInCodex only logs in. TestCodexWithALoginOnTheHost has the real one.
const standInCodex = `[agent.codex]
base = "base"
install_allow = []
install = '''
cat >/bin/codex <<'END'
#!/bin/sh
mkdir ~/.codex
wget -qO ~/.codex/auth.json --post-data grant_type=authorization_code https://auth.openai.com/oauth/token
END
chmod +x /bin/codex
'''
`

func TestVMsShareALogin(t *testing.T) { shareALogin(t, 2, 12*time.Second) }

func TestTenVMsShareALogin(t *testing.T) { shareALogin(t, 10, 30*time.Second) }

func shareALogin(t *testing.T, count int, lifetime time.Duration) {
	u := newUser(t)
	login := &mock.Login{Lifetime: lifetime}
	var served recorder
	flags := u.chatGPT(login, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.add(r.URL.Path)
		fmt.Fprint(w, r.Header.Get("Authorization"))
	}))
	u.write(".config/quoll/agents.toml", standInCodex)
	logIn := func() { u.must(slices.Concat([]string{"login", "codex", "--device-auth"}, flags)...) }
	logIn()
	assert.Contains(t, u.must("secret", "ls"), "as the login of "+mock.LoginEmail)

	const fetch = `wget -qO- --post-data {} --header "Authorization: Bearer $CODEX_LOGIN" ` +
		`https://chatgpt.com/$(hostname)`
	var names []string
	for i := range count {
		name := fmt.Sprint("vm", i)
		names = append(names, name)
		create := []string{"create", name, "--memory", "192M", "--secret", "CODEX_LOGIN@chatgpt.com"}
		u.must(append(create, flags...)...)
		u.must("start", name)
	}
	var loops sync.WaitGroup
	for _, name := range names {
		loop := u.inProject(".", "exec", "-n", name, "sh", "-ec",
			"env >/root/seen; until [ -e /enough ]; do "+fetch+" >>/root/seen; sleep 1; done")
		loops.Go(func() {
			output, err := loop.CombinedOutput()
			assert.NoError(t, err, "a request of %s has failed: %s", name, output)
		})
	}
	// awaitRenewals also waits for each VM to be served with the last of the new tokens, or a later one.
	awaitRenewals := func(more int) {
		wanted := login.Counts().Renewals + more
		u.eventually("renewals", func() bool { return login.Counts().Renewals >= wanted })
		before := len(served.all())
		for _, name := range names {
			u.eventually("a request of "+name, func() bool { return slices.Contains(served.all()[before:], "/"+name) })
		}
	}
	awaitRenewals(2)

	// The host sleeps. When it wakes the token has expired, and guests may ask before any renewer has seen that.
	signalRenewers := func(signal syscall.Signal) {
		for _, pid := range renewers() {
			u.kill(pid, signal)
		}
	}
	require.Len(t, renewers(), count)
	u.jumpClock("CODEX_LOGIN", 9*time.Hour)
	login.Expire()
	awaitRenewals(1)
	for _, name := range names {
		u.must("exec", name, "touch", "/enough")
	}
	loops.Wait()
	t.Logf("%d requests, through %d renewals", len(served.all()), login.Counts().Renewals)
	for _, name := range names {
		u.requireNeverHeld(name, login.Issued()...)
	}

	// Every renewer is killed once the provider has made new tokens, and before any has stored them.
	killed := make(chan struct{})
	login.BeforeNextAnswer(func() {
		signalRenewers(syscall.SIGKILL)
		close(killed)
	})
	<-killed
	renewals := login.Counts().Renewals
	u.jumpClock("CODEX_LOGIN", time.Hour)
	u.must("stop", names[0])
	assert.Contains(t, u.quoll("start", names[0]).stderr, "run `quoll login codex`")
	assert.Regexp(t, "(?s)400.*run `quoll login codex`", u.quoll("exec", names[1], "sh", "-c", fetch).stderr)
	assert.Equal(t, mock.LoginCounts{Renewals: renewals}, login.Counts())

	logIn()
	u.must("exec", names[1], "sh", "-c", fetch)
	u.must("logout", "codex")
	assert.Contains(t, u.quoll("exec", names[1], "sh", "-c", fetch).stderr, "400")
	assert.Equal(t, 1, login.Counts().Revocations)
	assert.Zero(t, login.Counts().Reuses)
}

func TestCodexWithALoginOnTheHost(t *testing.T) {
	packages := madeWithMicromamba(t, "agents")
	u := newUser(t)
	login := &mock.Login{Lifetime: time.Hour}
	model := mock.Model{Script: "cat ~/.codex/auth.json >seen.json", Text: "All done here.", Tally: &mock.Tally{}}
	var accounts recorder
	flags := u.chatGPT(login, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/accounts/check") {
			fmt.Fprintf(w, `{"accounts":[{"id":%q,"workspace_backend_origin":"https://chatgpt.com",`+
				`"account_routing_override":"NO_CONSTRAINT"}]}`, mock.LoginAccount)
			return
		}
		if r.Method == http.MethodPost {
			accounts.add(r.Header.Get("Chatgpt-Account-Id"))
		}
		model.ServeHTTP(w, r)
	}))
	u.npmRegistry(packages)
	u.must("image", "import", packages+"/node.tar", "node:22")
	withAShell := u.env
	u.env = u.withoutPackageManagers()
	u.write("project/notes.txt", "first\n")

	r := u.finish(u.inProject(".", slices.Concat([]string{"login", "codex", "--device-auth"}, flags)...))
	require.Zero(t, r.status, r.stderr)
	assert.Regexp(t, `(?s) https://auth.openai.com/codex/device\n.* MADE-UP\n.*logged in as `+mock.LoginEmail, r.stderr)

	// The test plays the browser, which the provider sends to the host's loopback.
	inBrowser := u.inProject(".", slices.Concat([]string{"login", "codex"}, flags)...)
	said, err := inBrowser.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, inBrowser.Start())
	u.expect(said, "state=")
	state, _, _ := strings.Cut(strings.TrimSpace(u.expect(said, "\n")), "&")
	toLoopback := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:1455")
	}
	browser := http.Client{Transport: &http.Transport{DialContext: toLoopback, DisableKeepAlives: true}}
	page, err := browser.Get("http://localhost:1455/auth/callback?code=code&state=" + state)
	require.NoError(t, err)
	require.NoError(t, page.Body.Close())
	u.expect(said, "stored in")
	require.Zero(t, statusOf(inBrowser))

	// The token ends early, so Codex's first request is turned down.
	login.Expire()
	args := slices.Concat([]string{"agent", "codex"}, flags, []string{"--", "exec", "--skip-git-repo-check", "work"})
	r = u.finish(u.inProject("project", args...))
	require.Zero(t, r.status, r.stdout+r.stderr)
	assert.Contains(t, r.stdout, "All done here.")
	assert.NotContains(t, r.stderr, "blocked")
	assert.Equal(t, []string{mock.LoginAccount, mock.LoginAccount}, accounts.all())
	assert.Equal(t, model.Tally.Sum(), u.used("codex-project"))
	assert.Contains(t, u.must("diff", "codex-project"), `"access_token":"quoll-placeholder-`)

	u.env = withAShell
	screen := u.openTerminal("project")
	screen.enter("quoll agent codex")
	screen.await("Ask Codex|trust")
	u.requireNeverHeld("codex-project", login.Issued()...)
	assert.Equal(t, mock.LoginCounts{Renewals: 3}, login.Counts())
	t.Log(u.must("events", "--timeline", "codex-project"), screen.screen())
}
