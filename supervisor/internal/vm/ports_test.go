package vm

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
	"quoll/internal/ipc/rights"
	"quoll/schemas/handoff"
	"quoll/schemas/plan"
)

// withoutChildren returns a VM that has no process, and no hypervisor in its plan.
func withoutChildren(t *testing.T, allowed plan.Reach, sockets ...int) *VM {
	dir := t.TempDir()
	v, err := New(&plan.Plan{
		Folder: dir, Journal: dir + "/journal", Floor: []plan.Reach{allowed}, VmmdHasNic: true,
		Programs: []plan.Program{{Role: netd, Jail: plan.Jail{Connects: []string{"floor"}}}},
	})
	require.NoError(t, err)
	t.Cleanup(v.ending.set)
	v.ServeHandoffs(sockets)
	return v
}

// childEnd returns a child's end of one link.
func childEnd(t *testing.T, v *VM, role, name string) *os.File {
	taken := v.sockets.take(role, func(e edge) bool { return e.name == name })
	defer taken.Close()
	end := link.Socket(duplicate(t, taken), name)
	require.NoError(t, end.SetDeadline(time.Now().Add(time.Minute)))
	return end
}

func duplicate(t *testing.T, socket syscall.Conn) (copied int) {
	raw, err := socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { copied, err = syscall.Dup(int(fd)) }))
	require.NoError(t, err)
	return copied
}

func TestNetdCanAnswerOnlyWhoeverSentToAPort(t *testing.T) {
	published, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer published.Close()
	end := childEnd(t, withoutChildren(t, plan.Reach{}, duplicate(t, published)), netd, "ports")
	supervisor := rights.NewHandoff(end)

	client, err := net.Dial("udp", published.LocalAddr().String())
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.SetDeadline(time.Now().Add(time.Minute)))
	_, err = client.Write([]byte("question"))
	require.NoError(t, err)
	question, _, err := supervisor.Receive()
	require.NoError(t, err)
	require.Equal(t, "question", string(question.Datagram.Payload))

	answer := func(ticket uint64, text string) {
		datagram := handoff.Datagram{Ticket: ticket, Payload: []byte(text)}
		message := handoff.Message{Which: handoff.MessageMsg_Which_datagram, Datagram: &datagram}
		require.NoError(t, supervisor.Send(message))
	}
	for bit := range 64 {
		answer(question.Datagram.Ticket^1<<bit, "forged")
	}
	for _, malformed := range []string{"", "no message"} {
		_, err = end.WriteString(malformed)
		require.NoError(t, err)
	}
	answer(question.Datagram.Ticket, "answer")
	buffer := make([]byte, 100)
	n, err := client.Read(buffer)
	require.NoError(t, err)
	assert.Equal(t, "answer", string(buffer[:n]))
}

func TestAPassedSocketIsHeldUntilItsReceiptComes(t *testing.T) {
	published, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer published.Close()
	end := childEnd(t, withoutChildren(t, plan.Reach{}, duplicate(t, published)), netd, "ports")
	client, err := net.Dial("tcp", published.Addr().String())
	require.NoError(t, err)
	defer client.Close()

	// A plain read drops the socket that comes with the message, so only the supervisor's copy keeps it open.
	buffer := make([]byte, rights.MaxMessage)
	n, err := end.Read(buffer)
	require.NoError(t, err)
	message, err := rights.Decode(buffer[:n])
	require.NoError(t, err)
	readAfterReceipt := func(receipt uint64, timeout time.Duration) error {
		received := handoff.Message{Which: handoff.MessageMsg_Which_received, Receipt: receipt}
		require.NoError(t, rights.NewHandoff(end).Send(received))
		require.NoError(t, client.SetDeadline(time.Now().Add(timeout)))
		_, err := client.Read(buffer)
		return err
	}
	require.ErrorIs(t, readAfterReceipt(message.Receipt+2, 200*time.Millisecond), os.ErrDeadlineExceeded)
	assert.ErrorIs(t, readAfterReceipt(message.Receipt, receiptTimeout/2), io.EOF)
}
