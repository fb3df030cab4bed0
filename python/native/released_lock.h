// Lets other Python threads run during a scope.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace treadle::python {

class ReleasedLock {
 public:
  ReleasedLock() : state_(PyEval_SaveThread()) {}
  ReleasedLock(const ReleasedLock&) = delete;
  ReleasedLock& operator=(const ReleasedLock&) = delete;

  // While Python shuts down, it ends a daemon thread that asks for the GIL by unwinding its stack, which would abort
  // the process here. The thread waits for the exit instead.
  ~ReleasedLock() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace treadle::python
