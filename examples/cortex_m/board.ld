MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 256K
}

ENTRY(start)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .files : { *(.files) } > FLASH
  /* It comes first, so that an overflow leaves the RAM and faults, and spoils no data. */
  .stack (NOLOAD) : { . += 32K; stack_top = .; } > RAM
  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  data_in_flash = LOADADDR(.data);
  .bss : { zeros_start = .; *(.bss*) *(COMMON) zeros_end = .; } > RAM
}
