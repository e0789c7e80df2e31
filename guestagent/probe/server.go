package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
	"github.com/clonecheck/clonecheck/guestagent/internal/genid"
	"github.com/clonecheck/clonecheck/guestagent/internal/kmsg"
	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
	"github.com/clonecheck/clonecheck/guestagent/internal/vmclock"
	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

// server is the state of the probe process.
type server struct {
	archState
	params early.Params
	device *genid.Device // nil without a generation ID
	// vmclock is nil without the device, and vmclockError says why if there is one.
	vmclock      vmclock.Device
	vmclockError string

	logMu   sync.Mutex
	log     *kmsg.Log
	records []kmsg.Record

	connections atomic.Int32
	requests    atomic.Int64
	workload    workloadProcess
	proxy       handshakeProxy
	tracer      tracer
	samplers    *samplerRun
	timers      func() ([]TimerResult, error)
	tickerSleep atomic.Int64
	tickers     []*ticker
	stopCounter func() error
	stopDraws   func() ([]Draw, error)
	sockets     socketState
	input       consoleInput
	numbers     numberList
	nic         nic
	hwrng       hwrng
	balloon     atomic.Pointer[balloonWatch]
	memory      []byte
	disk        *testDisk
	draws       *auditprobe.Tracer
	auditReport []byte
	unread      net.Conn
}

func serve(params early.Params) (err error) {
	s := &server{params: params}
	if s.device, err = genid.Open(params.Get("id", "acpi")); err != nil && !errors.Is(err, genid.ErrNoDevice) {
		return err
	}
	if s.vmclock, err = vmclock.Open(); err != nil && !errors.Is(err, vmclock.ErrNoDevice) {
		s.vmclockError = err.Error()
	}
	if s.log, err = kmsg.Open(); err != nil {
		return err
	}
	listeners, err := listen(params["probe"])
	if err != nil {
		return err
	}
	failed := make(chan error)
	if address := params["proxy"]; address != "" {
		go func() { failed <- s.trace() }()
		go func() { failed <- s.relay(address) }()
	}
	if params["survey"] != "" {
		calls, err := receiveListener()
		if err == nil {
			s.draws, err = auditprobe.NewTracer()
		}
		if err != nil {
			return err
		}
		go func() { failed <- s.draws.Serve(calls) }()
	}
	for _, listener := range listeners {
		go func() { failed <- acceptAll(listener, s.answer) }()
	}
	return <-failed
}

// listen opens the probe's address. For the vsock port Port, that is each port of PortOf.
func listen(address string) (listeners []net.Listener, _ error) {
	addresses := []string{address}
	if address == fmt.Sprint("vsock:", Port) {
		// Port comes last, since the host takes an answer there to mean that the probe is up.
		for generation := 1; generation < portCount; generation++ {
			addresses = slices.Insert(addresses, 0, fmt.Sprint("vsock:", PortOf(generation)))
		}
	}
	for _, address := range addresses {
		listener, err := transport.Listen(address)
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, listener)
	}
	return listeners, nil
}

func acceptAll(listener net.Listener, handle func(net.Conn)) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go handle(conn)
	}
}

func (s *server) answer(conn net.Conn) {
	s.connections.Add(1)
	defer s.connections.Add(-1)
	defer conn.Close()
	frames := frame.NewReader(conn, maxMessageBytes)
	for {
		payload, err := frames.Next()
		if err != nil {
			return
		}
		var request message
		if json.Unmarshal(payload, &request) != nil || handlers[request.Op] == nil {
			continue
		}
		s.requests.Add(1)
		reply := message{ID: request.ID}
		result, err := handlers[request.Op](s, request.Body)
		if err != nil {
			reply.Error = err.Error()
		}
		switch {
		case request.ID != "":
			if send(conn, reply, result) != nil {
				return
			}
		case err != nil:
			fmt.Fprintf(os.Stderr, "clonecheck probe: %s: %v\n", request.Op, err)
		}
	}
}
