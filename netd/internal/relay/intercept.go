package relay

import (
	"net"
	"net/netip"
	"slices"
	"strconv"

	"quoll/internal/ipc/interceptwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/netd/internal/proxy"
	"quoll/schemas/intercept"
)

// intercept opens a stream on which credd will play the origin.
func (r *Relay) intercept(f *flow) (route, error) {
	stream, err := r.Credd.Open()
	if err != nil {
		return route{}, err
	}
	if err := f.adopt(stream); err != nil {
		return route{}, err
	}
	return route{Conn: stream}, intercept.OriginCodec.Send(link.NewWire(stream, interceptwire.MaxMessage), intercept.Origin{Address: f.String()})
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
	wire := link.NewWire(stream, interceptwire.MaxMessage)
	origin, err := intercept.OriginCodec.Receive(wire)
	if err != nil {
		return
	}
	f := r.Dialer.Grants.open(parseOrigin(origin.Address))
	h := r.hold(f.String(), func() {
		f.shed()
		reset(stream)
	})
	defer r.release(h)
	defer f.close()
	far, err := r.dialOrigin(f)
	if err != nil {
		_ = intercept.DialedCodec.Send(wire, intercept.Dialed{Error: err.Error()}) // credd may have given up.
	} else if intercept.DialedCodec.Send(wire, intercept.Dialed{}) == nil {
		ended := make(chan struct{})
		h.splice(stream, far.Conn, h.outward.copyAll, func(error) { close(ended) }) // TLS tells its ends whether it was cut.
		<-ended
	}
}

// parseOrigin returns, for what is malformed, a target that is not intercepted.
func parseOrigin(origin string) target {
	host, portText, _ := net.SplitHostPort(origin)
	port, _ := strconv.ParseUint(portText, 10, 16)
	if addr, err := netip.ParseAddr(host); err == nil {
		return target{addr: addr, port: uint16(port)}
	}
	return target{name: host, port: uint16(port)}
}

func (r *Relay) dialOrigin(f *flow) (route, error) {
	if !slices.Contains(r.routes.Load().Intercepted, f.String()) {
		const refusal denial = "credd asked for an origin that it does not intercept"
		r.Dialer.Deny(f.String(), string(refusal))
		return route{}, refusal
	}
	far, err := r.Dialer.dial(f)
	if far.forward != nil {
		return route{}, proxy.ErrNoTunnel
	}
	return far, err
}
