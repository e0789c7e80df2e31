// Package virtio is the device's side of the MMIO transport and of split virtqueues, from version 1.2 of
// the VIRTIO specification. It offers no optional feature of its own. Nothing here locks: the device does.
package virtio

import (
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// Size is the length of a device's registers.
const Size = 0x1000

// Register offsets, from section 4.2.2.
const (
	regMagic              = 0x000
	regVersion            = 0x004
	regDeviceID           = 0x008
	regDeviceFeatures     = 0x010
	regDeviceFeaturesPage = 0x014
	regDriverFeatures     = 0x020
	regDriverFeaturesPage = 0x024
	regQueueSelect        = 0x030
	regQueueSizeMax       = 0x034
	regQueueSize          = 0x038
	regQueueReady         = 0x044
	regQueueNotify        = 0x050
	regInterruptStatus    = 0x060
	regInterruptAck       = 0x064
	regStatus             = 0x070
	regQueueDescriptors   = 0x080
	regQueueAvailable     = 0x090
	regQueueUsed          = 0x0a0
	regConfig             = 0x100
	highHalf              = 4
)

const (
	magic, version = 0x74726976, 2

	featureVersion1 uint64 = 1 << 32

	statusDriverOK, statusFeaturesOK, statusNeedsReset, statusFailed = 4, 8, 64, 128

	interruptUsed, interruptConfig = 1, 2
)

// Registers is the registers that belong to no queue.
type Registers struct {
	Status             uint8  `json:"status"`
	Interrupts         uint8  `json:"interrupts"`
	DeviceFeaturesPage uint32 `json:"device_features_page"`
	DriverFeaturesPage uint32 `json:"driver_features_page"`
	DriverFeatures     uint64 `json:"driver_features"`
	QueueSelect        uint32 `json:"queue_select"`
}

// acceptable says whether the driver has taken VIRTIO_F_VERSION_1, and otherwise only what the device offers.
func (r *Registers) acceptable(offered uint64) bool {
	return r.DriverFeatures&^offered == featureVersion1
}

// State is the whole transport.
type State struct {
	Registers
	Queues []QueueState `json:"queues"`
}

// Validate rejects a state that a device with that many queues and those features cannot reach.
func (s *State) Validate(queues int, features uint64) error {
	if len(s.Queues) != queues {
		return fmt.Errorf("%d queues instead of %d", len(s.Queues), queues)
	}
	if s.Interrupts&^(interruptUsed|interruptConfig) != 0 {
		return fmt.Errorf("unknown interrupt status %#x", s.Interrupts)
	}
	if s.Status&statusFeaturesOK != 0 && !s.acceptable(features) {
		return fmt.Errorf("unsupported features %#x", s.DriverFeatures)
	}
	for i, queue := range s.Queues {
		if err := queue.validate(); queue.Ready && err != nil {
			return fmt.Errorf("queue %d: %w", i, err)
		}
	}
	return nil
}

// Config describes a device.
type Config struct {
	DeviceID uint32
	Queues   int
	// Features is the device's own feature bits. The driver may leave any of them out.
	Features uint64
	// Space is the device's read-only configuration space.
	Space     []byte
	Memory    *guestmem.Memory
	Interrupt func()
}

// Transport is one device's registers and queues.
type Transport struct {
	config    Config
	registers Registers
	queues    []Queue
	// announced is the bits of the interrupt status for which the line has been pulsed.
	announced uint8
}

// New returns a transport in its reset state.
func New(config Config) *Transport {
	t := &Transport{config: config, queues: make([]Queue, config.Queues)}
	t.reset()
	return t
}

func (t *Transport) reset() {
	t.registers, t.announced = Registers{}, 0
	for i := range t.queues {
		t.queues[i] = Queue{memory: t.config.Memory}
	}
}

// Live says whether the driver has set up the device and every queue, and nothing has broken since.
func (t *Transport) Live() bool {
	for i := range t.queues {
		if !t.queues[i].state.Ready {
			return false
		}
	}
	const up = statusDriverOK | statusFeaturesOK
	return t.registers.Status&(up|statusNeedsReset|statusFailed) == up
}

// Negotiated says whether the driver has taken a feature.
func (t *Transport) Negotiated(feature uint64) bool { return t.registers.DriverFeatures&feature != 0 }

// Queue returns a queue, which may be used while the transport is live.
func (t *Transport) Queue(index int) *Queue { return &t.queues[index] }

// Break stops the device until the driver, which has broken a rule, resets it.
func (t *Transport) Break() {
	t.registers.Status |= statusNeedsReset
	t.registers.Interrupts |= interruptConfig
}

// CanWait says whether there is news for the driver, but only that a few descriptors of one queue are free.
func (t *Transport) CanWait(queue int) bool {
	for i := range t.queues {
		if i != queue && t.queues[i].returned > 0 {
			return false
		}
	}
	q := &t.queues[queue]
	return t.registers.Interrupts&^t.announced == 0 && q.returned > 0 && q.returned < int(q.state.Size)/4
}

// Announce interrupts the driver if there is news for it. A driver acknowledges before it looks at the
// queues, so an interrupt that is not yet acknowledged covers later chains too.
func (t *Transport) Announce() {
	for i := range t.queues {
		if t.queues[i].wantsInterrupt() {
			t.registers.Interrupts |= interruptUsed
		}
	}
	if t.registers.Interrupts&^t.announced != 0 {
		t.announced = t.registers.Interrupts
		t.config.Interrupt()
	}
}

// Read fills data from the registers at offset.
func (t *Transport) Read(offset uint64, data []byte) {
	clear(data)
	switch {
	case offset >= regConfig:
		copy(data, t.config.Space[min(offset-regConfig, uint64(len(t.config.Space))):])
	case len(data) == 4:
		le.PutUint32(data, t.register(offset))
	}
}

func (t *Transport) register(offset uint64) uint32 {
	queue := t.selected()
	switch {
	case offset == regMagic:
		return magic
	case offset == regVersion:
		return version
	case offset == regDeviceID:
		return t.config.DeviceID
	case offset == regDeviceFeatures:
		return uint32((featureVersion1 | t.config.Features) >> (32 * uint64(t.registers.DeviceFeaturesPage)))
	case offset == regQueueSizeMax && queue != nil:
		return MaxQueueSize
	case offset == regQueueReady && queue != nil && queue.state.Ready:
		return 1
	case offset == regInterruptStatus:
		return uint32(t.registers.Interrupts)
	case offset == regStatus:
		return uint32(t.registers.Status)
	default:
		return 0
	}
}

func (t *Transport) selected() *Queue {
	if int(t.registers.QueueSelect) >= len(t.queues) {
		return nil
	}
	return &t.queues[t.registers.QueueSelect]
}

// Write stores data in the register at offset. It says whether the device should look at its queues.
func (t *Transport) Write(offset uint64, data []byte) (kicked bool) {
	if len(data) != 4 {
		return false
	}
	r, value := &t.registers, le.Uint32(data)
	switch offset {
	case regDeviceFeaturesPage:
		r.DeviceFeaturesPage = value
	case regDriverFeaturesPage:
		r.DriverFeaturesPage = value
	case regDriverFeatures:
		if r.Status&statusFeaturesOK == 0 {
			setHalf(&r.DriverFeatures, uint64(r.DriverFeaturesPage), value)
		}
	case regQueueSelect:
		r.QueueSelect = value
	case regQueueNotify:
		return true
	case regInterruptAck:
		r.Interrupts &^= uint8(value)
		t.announced &= r.Interrupts
	case regStatus:
		t.setStatus(uint8(value))
		return true
	default:
		if queue := t.selected(); queue != nil {
			t.configure(queue, offset, value)
		}
	}
	return false
}

func (t *Transport) setStatus(status uint8) {
	if status == 0 {
		t.reset()
		return
	}
	if !t.registers.acceptable(t.config.Features) {
		status &^= statusFeaturesOK
	}
	// Only a reset clears a bit.
	t.registers.Status |= status
}

func (t *Transport) configure(queue *Queue, offset uint64, value uint32) {
	s, half := &queue.state, offset&highHalf/highHalf
	switch {
	case offset == regQueueReady && value == 0:
		s.Ready = false
	case s.Ready:
		// The rings stay where they were checked to be.
	case offset == regQueueReady:
		if queue.enable() != nil {
			t.Break()
		}
	case offset == regQueueSize:
		s.Size = value
	case offset&^highHalf == regQueueDescriptors:
		setHalf(&s.Descriptors, half, value)
	case offset&^highHalf == regQueueAvailable:
		setHalf(&s.Available, half, value)
	case offset&^highHalf == regQueueUsed:
		setHalf(&s.Used, half, value)
	}
}

// setHalf ignores any half but 0 and 1.
func setHalf(word *uint64, half uint64, value uint32) {
	*word = *word&^(0xffffffff<<(32*half)) | uint64(value)<<(32*half)
}

// Save returns the state.
func (t *Transport) Save() State {
	state := State{Registers: t.registers}
	for i := range t.queues {
		state.Queues = append(state.Queues, t.queues[i].state)
	}
	return state
}

// Load takes a valid state, unless its rings are not in this guest's RAM.
func (t *Transport) Load(state State) error {
	queues := make([]Queue, len(state.Queues))
	for i, saved := range state.Queues {
		// The snapshot may have come between a chain's return and its announcement.
		queues[i] = Queue{state: saved, memory: t.config.Memory, returned: 1}
		if !saved.Ready {
			continue
		}
		if err := queues[i].enable(); err != nil {
			return fmt.Errorf("queue %d: %w", i, err)
		}
	}
	t.registers, t.queues, t.announced = state.Registers, queues, 0
	return nil
}
