from starflow.cli.commands import script

if __name__ == "__main__":  # a Dask worker imports this module too
    script()
