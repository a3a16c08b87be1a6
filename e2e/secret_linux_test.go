package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

func TestRunTakesASecretFromTheCaller(t *testing.T) {
	u := newUser(t)
	u.storeSecret("KEY", "made-up-stored")
	u.env = append(u.env, "KEY=made-up-exported")
	api := u.serve("127.0.0.1", mock.Say(""), "api.test")
	u.write("ca.pem", string(api.CA))
	cmd := u.command("run", "--secret", fmt.Sprint("KEY@api.test:", api.Port), "--resolve", "api.test=127.0.0.1",
		"--ca", "ca.pem", "--",
		"sh", "-c", fmt.Sprintf(`echo ready
			read
			echo $KEY
			wget -qO- --header "Authorization: Bearer $KEY" https://api.test:%d`, api.Port))
	stdin, _ := cmd.StdinPipe()
	stdout := u.background(cmd)
	u.storeSecret("KEY", "made-up-stored-again")
	fmt.Fprintln(stdin)
	said, _ := io.ReadAll(stdout)
	assert.Zero(t, statusOf(cmd))
	assert.Regexp(t, `^quoll-placeholder-\w+\n$`, string(said))
	assert.Equal(t, []string{"Bearer made-up-exported"}, api.Saw("Authorization"))
}

func TestGitWithATokenThatTheGuestNeverHolds(t *testing.T) {
	u := newUser(t)
	token := "made-up-" + rand.Text()
	server := u.gitServer(token, "repo")
	impostor := u.serve("127.0.0.1", mock.Say(""), "git.test")
	origin := fmt.Sprint("git.test:", server.Port)
	u.write("ca.pem", string(server.CA))
	u.write("work/.keep", "")
	u.storeSecret("TOKEN", token)
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--memory", "512M", "--share", "work:/work:rw", "--ca", "ca.pem",
		"--secret", "TOKEN@"+origin, "--secret", fmt.Sprint("TOKEN@git.test:", impostor.Port),
		"--allow", fmt.Sprint("other.test:", server.Port),
		"--resolve", "git.test=127.0.0.1", "--resolve", "other.test=127.0.0.1")
	placeholder := u.sh("printf %s $TOKEN")

	u.run("a clone needs the token", func(u *user) {
		assert.NotZero(u, u.try("git clone https://me:wrong@"+origin+"/repo /work/repo").status)
		u.sh("git clone https://me:$TOKEN@" + origin + "/repo /work/repo; git -C /work/repo status")
		assert.Equal(u, "from the server", u.read("work/repo/README"))
		u.succeed(u.program("git", "-C", "work/repo", "fsck", "--strict"))
		assert.Contains(u, u.journalled(audit.EventSecret),
			audit.Event{
				Kind:   audit.EventSecret,
				Secret: "TOKEN",
				Target: origin,
				Method: "GET",
				Path:   "/repo/info/refs",
				Status: 200,
			})
	})
	u.run("5 MiB are pushed with the token as the password, and as the name", func(u *user) {
		u.sh("git clone https://me:$TOKEN@" + origin + "/repo /root/repo")
		for _, credential := range []string{"me:$TOKEN", "$TOKEN:"} {
			// Over HTTP/2, Debian 12's libcurl can send a block of an upload twice, with or without credd.
			pushed := u.sh(`cd /root/repo
				head -c 5M /dev/urandom >noise
				git add noise
				git -c user.name=T -c user.email=t@example.test commit -qm noise
				git -c pack.window=0 -c http.version=HTTP/1.1 push https://` + credential + "@" + origin + `/repo main
				git rev-parse main`)
			assert.Equal(u, pushed, u.gitOnServer("repo", "rev-parse", "main"))
		}
	})
	const curl = `curl -sSi -H "Authorization: Bearer $TOKEN" `
	lastSeen := func() string {
		seen := server.Saw("Authorization")
		return seen[len(seen)-1]
	}
	u.run("an echo is masked", func(u *user) {
		for _, protocol := range []string{"--http1.1", "--http2"} {
			assert.Contains(u, u.sh(curl+protocol+" https://"+origin+"/echo"),
				"you sent Bearer "+strings.Repeat("*", len(token)))
			assert.Equal(u, "Bearer "+token, lastSeen())
		}
		u.sh("curl -sSi -u me:$TOKEN https://" + origin + "/echo >/root/echoed")
	})
	u.run("another host gets the placeholder, over its own TLS", func(u *user) {
		u.sh(fmt.Sprintf(curl+"https://other.test:%d/echo", server.Port))
		assert.Equal(u, "Bearer "+placeholder, lastSeen())
	})
	u.run("the key goes to no other Host, bad certificate or plain HTTP", func(u *user) {
		before := len(server.Saw("Authorization"))
		assert.Contains(u, u.sh(curl+"-H 'Host: other.test' https://"+origin+"/echo"), " 403")
		u.try(curl + "http://" + origin + "/echo")
		assert.Len(u, server.Saw("Authorization"), before)
		assert.Contains(u, u.sh(fmt.Sprint(curl, "https://git.test:", impostor.Port)), "--ca")
		assert.Empty(u, impostor.Saw("Authorization"))
	})

	u.run("the placeholder and the CA outlast credd", func(u *user) {
		u.crash("credd")
		u.sh(curl + "https://" + origin + "/echo")
		assert.Equal(u, "Bearer "+token, lastSeen())
	})

	vm := u.inspect()
	search := func(u *user, texts ...string) (found []string) {
		u.sh("sync")
		for _, role := range []string{"hypervisor", "vmmd", "netd", "fsd"} {
			if u.inMemory(vm.Processes[role], texts) {
				found = append(found, role)
			}
		}
		for role, pid := range vm.Processes {
			for _, name := range []string{"cmdline", "environ"} {
				// Nobody can read the variables of the two that are not dumpable.
				data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
				require.True(u, err == nil || name == "environ" && (role == "supervisor" || role == "credd"), err)
				if contains(bytes.NewReader(data), 0, int64(len(data)), texts) {
					found = append(found, role+"'s "+name)
				}
			}
		}
		require.NoError(u, filepath.WalkDir(u.home, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && u.inFile(path, texts) {
				found = append(found, entry.Name())
			}
			return err
		}))
		return found
	}
	u.run("the token is in the store, and nowhere else", func(u *user) {
		inBasic := base64.RawStdEncoding.EncodeToString([]byte("me:" + token))
		encoded := base64.StdEncoding.EncodeToString([]byte(token))[:40]
		assert.Equal(u, []string{"TOKEN.json"}, search(u, token, inBasic, encoded))
	})
	u.run("the search does find what is passed with -e", func(u *user) {
		decoy := "made-up-" + rand.Text()
		u.must("exec", "-e", "DECOY="+decoy, "vm", "sh", "-c", "echo $DECOY | tee /root/decoy >/work/decoy")
		assert.Subset(u, search(u, decoy), []string{"hypervisor", "disk.img", "decoy"})
	})
	u.run("a new value is used at once, also by a new credd", func(u *user) {
		u.storeSecret("TOKEN", "made-up-second")
		for range 2 {
			assert.NotContains(u, u.sh(curl+"https://"+origin+"/echo"), "made-up")
			assert.Equal(u, "Bearer made-up-second", lastSeen())
			u.crash("credd")
		}
		assert.Contains(u, u.journalled(audit.EventChange), audit.Event{
			Kind:   audit.EventChange,
			Reason: "secret set TOKEN",
		})
	})
	u.run("each boot's CA takes the place of the last", func(u *user) {
		const count = "grep -c BEGIN /etc/ssl/certs/ca-certificates.crt"
		before := u.sh(count)
		u.must("stop", "vm")
		u.must("start", "vm")
		assert.Equal(u, before, u.sh(count))
		u.sh("env -i curl -fsS https://" + origin + "/echo")
	})
}

// inMemory searches all of a process's memory. The hypervisor's holds the guest's.
func (u *user) inMemory(pid int, texts []string) bool {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	require.NoError(u, err)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	require.NoError(u, err)
	defer memory.Close()
	for _, region := range regexp.MustCompile(`(?m)^(\w+)-(\w+) rw`).FindAllStringSubmatch(string(maps), -1) {
		start, _ := strconv.ParseInt(region[1], 16, 64)
		end, _ := strconv.ParseInt(region[2], 16, 64)
		if contains(memory, start, end, texts) {
			return true
		}
	}
	return false
}

// inFile passes over the holes of a sparse disk.
func (u *user) inFile(path string, texts []string) bool {
	file, err := os.Open(path)
	require.NoError(u, err)
	defer file.Close()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return false
		}
		require.NoError(u, err)
		end, err = file.Seek(start, unix.SEEK_HOLE)
		require.NoError(u, err)
		if contains(file, start, end, texts) {
			return true
		}
	}
}

func contains(r io.ReaderAt, start, end int64, texts []string) bool {
	const step, overlap = 4 << 20, 1 << 10
	buffer := make([]byte, min(step+overlap, end-start))
	for ; start < end; start += step {
		n, _ := r.ReadAt(buffer[:min(int64(len(buffer)), end-start)], start)
		for _, text := range texts {
			if bytes.Contains(buffer[:n], []byte(text)) {
				return true
			}
		}
	}
	return false
}
