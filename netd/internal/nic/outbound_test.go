package nic

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"pgregory.net/rapid"
)

func TestALargePacketBecomesPlainFrames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := make([]byte, rapid.IntRange(0, 32<<10).Draw(t, "size"))
		for i := range data {
			data[i] = byte(i * 7)
		}
		const last = header.TCPFlagAck | header.TCPFlagPsh | header.TCPFlagFin
		first := rapid.Uint32().Draw(t, "sequence")
		whole := header.TCP(append(make([]byte, header.TCPMinimumSize), data...))
		whole.Encode(&header.TCPFields{SeqNum: first, DataOffset: header.TCPMinimumSize, Flags: last})
		build := ipv4Frame
		if rapid.Bool().Draw(t, "IPv6") {
			build = ipv6Frame
		}
		mss := rapid.IntRange(0, 2000).Draw(t, "mss")

		var frames [][]byte
		split(build(func(p *packet) { p.protocol, p.payload = 6, whole }), mss, func(size int) []byte {
			frames = append(frames, make([]byte, size))
			return frames[len(frames)-1]
		})

		joined := []byte{}
		for i, frame := range frames {
			require.LessOrEqual(t, len(frame), frameSize)
			require.Equal(t, accepted, filter(frame))
			var network header.Network = header.IPv6(frame[header.EthernetMinimumSize:])
			if ip := header.IPv4(frame[header.EthernetMinimumSize:]); ip.IsValid(len(ip)) {
				require.True(t, ip.IsChecksumValid())
				network = ip
			}
			segment := tcpSegment(frame)
			size := len(segment.Payload())
			require.True(t, mss == 0 || size <= mss)
			require.True(t, segment.IsChecksumValid(network.SourceAddress(), network.DestinationAddress(),
				checksum.Checksum(segment.Payload(), 0), uint16(size)))
			require.Equal(t, first+uint32(len(joined)), segment.SequenceNumber())
			if i < len(frames)-1 {
				require.Equal(t, header.TCPFlagAck, segment.Flags())
			} else {
				require.Equal(t, last, segment.Flags())
			}
			joined = append(joined, segment.Payload()...)
		}
		require.Equal(t, data, joined)
	})
}
