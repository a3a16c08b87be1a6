//go:build !race

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/internal/ipc/nicwire"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/names"
	"quoll/schemas/settings"
)

// asNetd is the first argument that makes the test binary a netd, whose memory is then its own.
const asNetd = "as-netd"

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == asNetd {
		if err := runAsNetd(os.Args[2]); err != nil {
			log.Fatal(err)
		}
		return
	}
	os.Exit(m.Run())
}

// runAsNetd prints its denials, and ends with its stdin.
func runAsNetd(configJSON string) error {
	var config settings.Netd
	if err := json.Unmarshal([]byte(configJSON), &config); err != nil {
		return err
	}
	n, err := newNetwork(config, environment{
		nic:          link.Socket(3, "nic"),
		credd:        interceptwire.NewSession(link.Socket(4, "intercept"), mux.Odd),
		dialResolver: toLoopback,
		dialOrigin:   toLoopback,
		dialTimeout:  dial.DefaultTimeout,
		memoryLimit:  memoryBudget,
		hostDNS:      func() (names.HostConfig, error) { return names.HostConfig{}, nil },
		record: func(event audit.Event) {
			if event.Kind == audit.EventDeny {
				_ = json.NewEncoder(os.Stdout).Encode(event)
			}
		},
	})
	if err != nil {
		return err
	}
	if _, err := n.start(); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// A processRig is a rig whose netd is a process of its own.
type processRig struct {
	*rig
	pid int
}

// newProcessRig starts no guest yet.
func newProcessRig(t *testing.T, config settings.Netd) processRig {
	t.Helper()
	nicNear, nicFar, err := link.Socketpair(nicwire.SocketType)
	require.NoError(t, err)
	creddNear, creddFar, err := link.Socketpair(syscall.SOCK_STREAM)
	require.NoError(t, err)
	configJSON, err := json.Marshal(config)
	require.NoError(t, err)
	cmd := exec.Command(os.Args[0], asNetd, string(configJSON))
	cmd.Env, cmd.Stderr = []string{}, os.Stderr
	cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(nicNear), "nic"), os.NewFile(uintptr(creddNear), "intercept")}
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for _, file := range cmd.ExtraFiles {
		require.NoError(t, file.Close())
	}
	credd := interceptwire.NewSession(link.Socket(creddFar, "netd"), mux.Even)
	r := &rig{T: t, socket: link.Socket(nicFar, "guest"), credd: credd}
	r.wire = nicwire.New(r.socket)
	go func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var event audit.Event
			_ = json.Unmarshal(lines.Bytes(), &event)
			appendLocked(r, &r.events, event)
		}
	}()
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
		_ = r.socket.Close()
		_ = r.credd.Close()
		if r.guest != nil {
			r.guest.Close()
		}
	})
	return processRig{r, cmd.Process.Pid}
}

// peakMiB is the most that netd has ever had resident, less its program's pages.
func (a processRig) peakMiB() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.pid))
	require.NoError(a, err)
	kibibytes := func(name string) (number int) {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":")
		_, err := fmt.Sscan(rest, &number)
		require.NoError(a, err, "netd has ended")
		return number
	}
	return (kibibytes("VmHWM") - kibibytes("RssFile")) >> 10
}
