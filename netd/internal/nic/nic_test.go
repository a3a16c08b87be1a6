package nic

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

func TestOnlyAnHonestGuestsFramesReachNetstack(t *testing.T) {
	frame := func(change func(*header.EthernetFields, *header.IPv4Fields)) []byte {
		data := make([]byte, header.EthernetMinimumSize+40)
		ethernet := header.EthernetFields{SrcAddr: guestMAC, DstAddr: gatewayMAC, Type: header.IPv4ProtocolNumber}
		ip := header.IPv4Fields{TotalLength: 40, Protocol: 6, SrcAddr: guest, DstAddr: tcpip.AddrFrom4([4]byte{203, 0, 113, 1})}
		change(&ethernet, &ip)
		header.Ethernet(data).Encode(&ethernet)
		header.IPv4(data[header.EthernetMinimumSize:]).Encode(&ip)
		return data
	}
	honest := frame(func(*header.EthernetFields, *header.IPv4Fields) {})
	assert.True(t, admit(honest))
	for size := range honest {
		assert.False(t, admit(honest[:size]), "cut to %d", size)
	}
	for name, change := range map[string]func(*header.EthernetFields, *header.IPv4Fields){
		"forged MAC":     func(e *header.EthernetFields, _ *header.IPv4Fields) { e.SrcAddr = gatewayMAC },
		"IPv6":           func(e *header.EthernetFields, _ *header.IPv4Fields) { e.Type = header.IPv6ProtocolNumber },
		"malformed ARP":  func(e *header.EthernetFields, _ *header.IPv4Fields) { e.Type = header.ARPProtocolNumber },
		"forged source":  func(_ *header.EthernetFields, ip *header.IPv4Fields) { ip.SrcAddr = Gateway },
		"first fragment": func(_ *header.EthernetFields, ip *header.IPv4Fields) { ip.Flags = header.IPv4FlagMoreFragments },
		"later fragment": func(_ *header.EthernetFields, ip *header.IPv4Fields) { ip.FragmentOffset = 8 },
		"ping elsewhere": func(_ *header.EthernetFields, ip *header.IPv4Fields) { ip.Protocol = 1 },
		"SCTP":           func(_ *header.EthernetFields, ip *header.IPv4Fields) { ip.Protocol = 132 },
	} {
		assert.False(t, admit(frame(change)), name)
	}
}
