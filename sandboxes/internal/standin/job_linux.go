package standin

import (
	"errors"
	"sync"
)

// A Job is a process whose output is on a tape, and whose input has offsets.
type Job struct {
	*Process
	Tape

	input   sync.Mutex
	written int
}

// Record starts a command as a job.
func (m *Machine) Record(c Command) (_ *Job, err error) {
	j := &Job{}
	c.Stdout, c.Stderr = j.Writer("stdout"), j.Writer("stderr")
	if j.Process, err = m.Start(c); err != nil {
		return nil, err
	}
	go func() {
		j.Wait()
		j.End()
	}()
	return j, nil
}

// Status returns the exit status as a shell gives it, or nil while the job runs.
func (j *Job) Status() *int {
	select {
	case <-j.done:
	default:
		return nil
	}
	code, signal := j.Wait()
	if signal != 0 {
		code = 128 + int(signal)
	}
	return &code
}

// Feed writes the part of the data that is new, given where in the input it
// begins, and returns how much has been written in all.
func (j *Job) Feed(offset int, data []byte) (int, error) {
	j.input.Lock()
	defer j.input.Unlock()
	if offset > j.written {
		return j.written, errors.New("the offset is past what has been written")
	}
	if data = data[min(j.written-offset, len(data)):]; len(data) == 0 {
		return j.written, nil
	}
	n, err := j.Stdin.Write(data)
	j.written += n
	return j.written, err
}
