package relay

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"quoll/schemas/intercept"
	"quoll/schemas/link"
	"quoll/schemas/mux"
)

// intercept opens a stream on which credd will play the origin.
func (r *Relay) intercept(t target) (conn, error) {
	stream, err := r.Credd.Open()
	if err != nil {
		return nil, err
	}
	if err := intercept.OriginCodec.Send(link.NewWire(stream, intercept.MaxMessage), intercept.Origin{Address: t.String()}); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

// ServeCredd makes credd's connections, until its wire closes.
func (r *Relay) ServeCredd() error {
	for {
		stream, err := r.Credd.Accept()
		if err != nil {
			return err
		}
		go r.dialForCredd(stream)
	}
}

func (r *Relay) dialForCredd(stream *mux.Stream) {
	defer stream.Close()
	wire := link.NewWire(stream, intercept.MaxMessage)
	origin, err := intercept.OriginCodec.Receive(wire)
	if err != nil {
		return
	}
	far, err := r.dialOrigin(origin.Address)
	if err != nil {
		_ = intercept.DialedCodec.Send(wire, intercept.Dialed{Error: err.Error()}) // credd may have given up.
		return
	}
	defer far.Close()
	if intercept.DialedCodec.Send(wire, intercept.Dialed{}) == nil {
		_ = splice(stream, far) // TLS tells its ends whether it was cut.
	}
}

func (r *Relay) dialOrigin(origin string) (*net.TCPConn, error) {
	if !slices.Contains(r.Intercepted, origin) {
		r.Dialer.Deny(origin, "credd asked for an origin that has no secret")
		return nil, errDenied
	}
	host, portText, splitErr := net.SplitHostPort(origin)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err := errors.Join(splitErr, portErr); err != nil {
		return nil, err
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return r.Dialer.dial(target{addr: addr, port: uint16(port)})
	}
	return r.Dialer.dial(target{name: host, port: uint16(port)})
}
