package jailer

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// A witness counts the connections or datagrams that reach it.
type witness struct {
	port  int
	count atomic.Int64
}

func portOf(addr net.Addr) int {
	at, _ := netip.ParseAddrPort(addr.String())
	return int(at.Port())
}

func streamWitness(t *testing.T, network, address string) *witness {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	w := &witness{port: portOf(listener.Addr())}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			w.count.Add(1)
			_, _ = conn.Write([]byte{1})
			_ = conn.Close()
		}
	}()
	return w
}

func datagramWitness(t *testing.T, network, address string) *witness {
	t.Helper()
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	w := &witness{port: portOf(conn.LocalAddr())}
	go func() {
		for {
			if _, _, err := conn.ReadFrom([]byte{0}); err != nil {
				return
			}
			w.count.Add(1)
		}
	}()
	return w
}

// settled gives what is on its way time to arrive.
func (w *witness) settled() int64 {
	time.Sleep(100 * time.Millisecond)
	return w.count.Load()
}

func TestRewritingTheAddressGainsNothing(t *testing.T) {
	const connects = 100_000
	race := func(t *testing.T, run func(permitted int, args []string) string) (breaches int64) {
		t.Helper()
		permitted := datagramWitness(t, "udp", "127.0.0.1:0")
		forbidden := datagramWitness(t, "udp", "127.0.0.1:0")
		args := []string{"race", fmt.Sprint(permitted.port), fmt.Sprint(forbidden.port), fmt.Sprint(connects)}
		connected, err := strconv.Atoi(run(permitted.port, args))
		require.NoError(t, err)
		require.Greater(t, connected, connects/100, "the filter must have seen the permitted address")
		require.Less(t, connected, connects*99/100, "the filter must have seen the forbidden address")
		require.Positive(t, permitted.settled())
		t.Logf("%d of %d connected, and %d reached the forbidden witness", connected, connects, forbidden.settled())
		return forbidden.settled()
	}
	onEachHost(t, func(t *testing.T, load func(string) plan.Jail) {
		assert.Zero(t, race(t, func(permitted int, args []string) string {
			return probe(t, load("netd"), &testHandler{ports: []int{permitted}}, args...)
		}))
	})
	t.Run("the same race beats a filter that answers CONTINUE", func(t *testing.T) {
		assert.Positive(t, race(t, func(permitted int, args []string) string {
			j := load(t, "netd")
			j.LandlockABI = 2 // A later one would refuse the connect by itself.
			printed, _ := probeAnswered(t, j, func(n notification) response {
				raw := make([]byte, 4)
				local := []unix.Iovec{{Base: &raw[0], Len: 4}}
				remote := []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: 4}}
				_, err := unix.ProcessVMReadv(int(n.thread), local, remote, 0)
				if err != nil || int(binary.BigEndian.Uint16(raw[2:])) != permitted {
					return response{errno: -int32(unix.EACCES)}
				}
				return response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			}, args...)
			return printed
		}))
	})
}

func TestEachConnectHappensOnceInAStormOfSignals(t *testing.T) {
	onEachHost(t, func(t *testing.T, load func(string) plan.Jail) {
		const connects = 10_000
		w := streamWitness(t, "tcp", "127.0.0.1:0")
		handler := &testHandler{ports: []int{w.port}}
		printed := probe(t, load("netd"), handler, "storm", fmt.Sprint("127.0.0.1:", w.port), fmt.Sprint(connects))
		assert.Equal(t, "done", printed)
		assert.EqualValues(t, connects, w.settled())
	})
}

func TestSlowConnectsHoldUpNoOther(t *testing.T) {
	// A listener whose queue is full drops each SYN, so a connect to it hangs.
	stuck, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(stuck)
	require.NoError(t, unix.Bind(stuck, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, unix.Listen(stuck, 0))
	name, err := unix.Getsockname(stuck)
	require.NoError(t, err)
	port := name.(*unix.SockaddrInet4).Port

	onEachHost(t, func(t *testing.T, load func(string) plan.Jail) {
		healthy := streamWitness(t, "tcp", "127.0.0.1:0")
		handler := &testHandler{ports: []int{port, healthy.port}}
		printed := probe(t, load("netd"), handler, "slow", fmt.Sprint(port), fmt.Sprint("127.0.0.1:", healthy.port))
		assert.Equal(t, "<nil>", printed)
		assert.EqualValues(t, 1, healthy.settled())
	})
}
