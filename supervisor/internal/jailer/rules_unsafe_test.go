//go:build linux

package jailer

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/policy/jail"
	"quoll/schemas/plan"
)

const (
	// marker, as a call's last argument, has the outer filter stop the call before it does anything.
	marker = 0x51554f4c

	// notified is the errno with which the test answers a notification.
	notified = 999
)

// addOuterFilter filters this goroutine's thread and its children. Its action ranks below an errno and a
// notification, so a marked call fails with ENOSYS exactly if the jail would have let it through.
func addOuterFilter(t *testing.T) {
	t.Helper()
	runtime.LockOSThread() // For good: the thread ends with the test.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 16 + 5*8},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: marker, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_TRACE},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	require.Zero(t, errno)
}

type call struct {
	number int32
	args   [5]uint64
	ownPid [5]bool // then the argument is XORed with the probe's pid
}

func (c call) String() string {
	text := fmt.Sprint(c.number)
	for i, arg := range c.args {
		text += ","
		if c.ownPid[i] {
			text += "p"
		}
		text += fmt.Sprint(arg)
	}
	return fmt.Sprint(text, ",", marker)
}

// callsFor returns one call that meets the rule, and that call with each bit of each tested argument flipped.
func callsFor(rule plan.CallRule) []call {
	meets := call{number: rule.Number}
	for _, c := range rule.When {
		meets.args[c.Argument] = c.Value
		meets.ownPid[c.Argument] = c.OwnPid
		if c.Less {
			meets.args[c.Argument]--
		}
	}
	calls := []call{meets}
	for _, c := range rule.When {
		for bit := range 64 {
			flipped := meets
			flipped.args[c.Argument] ^= 1 << bit
			calls = append(calls, flipped)
		}
		justPast := meets
		justPast.args[c.Argument]++
		calls = append(calls, justPast)
	}
	return calls
}

// outcome is the errno that the policy says a marked call should get.
func outcome(j plan.Jail, c call, pid uint64) int {
	for _, rule := range j.Calls {
		unmet := slices.ContainsFunc(rule.When, func(w plan.Condition) bool {
			arg := c.args[w.Argument]
			if c.ownPid[w.Argument] {
				arg ^= pid
			}
			if w.OwnPid {
				w.Value = pid
			}
			return w.Less && arg >= w.Value || !w.Less && arg&w.Mask != w.Value
		})
		if rule.Number == c.number && !unmet {
			return int(cmp.Or(rule.Errno, uint16(unix.ENOSYS)))
		}
	}
	return notified
}

func TestTheKernelEnforcesEveryRuleBothWays(t *testing.T) {
	names := jail.CallNames(runtime.GOARCH)
	for _, name := range jailed {
		t.Run(name, func(t *testing.T) {
			addOuterFilter(t)
			j := load(t, name)
			var calls []call
			for _, rule := range j.Calls {
				calls = append(calls, callsFor(rule)...)
			}
			for number, name := range names {
				if name != "" && name != "uretprobe" && name != "uprobe" { // The kernel keeps these two from seccomp.
					calls = append(calls, call{number: int32(number)})
				}
			}
			args := []string{"raw"}
			for _, c := range calls {
				args = append(args, c.String())
			}
			refuseAll := func(notification) response { return response{errno: -notified} }
			printed, pid := probeAnswered(t, j, refuseAll, args...)
			errnos := strings.Fields(printed)
			require.Len(t, errnos, len(calls))

			var passed, failed []int32
			for i, c := range calls {
				want := outcome(j, c, uint64(pid))
				require.Equal(t, fmt.Sprint(want), errnos[i], "%s %x", names[c.number], c.args)
				if want == int(unix.ENOSYS) {
					passed = append(passed, c.number)
				} else {
					failed = append(failed, c.number)
				}
			}
			for _, rule := range j.Calls {
				if len(rule.When) > 0 && rule.Errno == 0 {
					assert.Contains(t, passed, rule.Number, "%s must be seen to pass", names[rule.Number])
					assert.Contains(t, failed, rule.Number, "%s must be seen to fail", names[rule.Number])
				}
			}
		})
	}
}

func TestTheSupervisorsDenyList(t *testing.T) {
	// None of these could do anything: each has an argument that the kernel refuses.
	const badType = 0xff
	calls := map[string]unix.Errno{
		fmt.Sprint(unix.SYS_LISTEN, ",9999"):                                 unix.ENOSYS,
		fmt.Sprint(unix.SYS_PTRACE, ",9999"):                                 unix.ENOSYS,
		fmt.Sprint(unix.SYS_SOCKET, ",", unix.AF_PACKET, ",", badType):       unix.ENOSYS,
		fmt.Sprint(unix.SYS_SOCKET, ",", unix.AF_VSOCK, ",", badType):        unix.ENOSYS,
		fmt.Sprint(unix.SYS_SOCKET, ",", 1<<32|unix.AF_PACKET, ",", badType): unix.ENOSYS,
		fmt.Sprint(unix.SYS_SOCKET, ",", unix.AF_INET, ",", badType):         unix.EINVAL,
	}
	for call, want := range calls {
		printed, _ := probeAnswered(t, load(t, "supervisor"), nil, "raw", call)
		assert.Equal(t, fmt.Sprintln(int(want)), printed, call)
	}
}

func TestAnotherArchitecturesCallKills(t *testing.T) {
	const x32 = 0x40000000
	succeed := func(notification) response { return response{} }
	printed, _ := probeAnswered(t, load(t, "netd"), succeed, "raw", fmt.Sprint(x32|unix.SYS_GETPID))
	assert.Empty(t, printed)
}
