class Story:
    def __init__(self,*a): pass
    async def before_buying(self, day): pass
    async def after_buying(self, day): pass
